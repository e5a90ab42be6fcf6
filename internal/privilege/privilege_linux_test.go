package privilege

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

var worker = &Account{UID: 61001, Groups: []int{61001}}

// A folder is one that every user can enter, and only root can write.
type folder struct {
	t   *testing.T
	dir string
}

func newFolder(t *testing.T) folder {
	if os.Geteuid() != 0 {
		t.Skip("it needs root, to give files away")
	}
	dir, err := os.MkdirTemp("/var/tmp", "privilege")
	f := folder{t, dir}
	f.must(err, os.Chmod(dir, 0o755))
	t.Cleanup(func() { os.RemoveAll(dir) })
	return f
}

func (f folder) must(errs ...error) {
	f.t.Helper()
	if err := errors.Join(errs...); err != nil {
		f.t.Fatal(err)
	}
}

func (f folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f folder) mkdir(name string, mode os.FileMode) {
	f.must(os.MkdirAll(f.path(name), 0o755), os.Chmod(f.path(name), mode))
}

// put replaces a file as editors do.
func (f folder) put(name, text string, mode os.FileMode) {
	f.must(os.WriteFile(f.path(name)+"~", []byte(text), mode), os.Chmod(f.path(name)+"~", mode), os.Rename(f.path(name)+"~", f.path(name)))
}

func (f folder) link(name, target string, maker int) {
	f.must(os.Symlink(target, f.path(name)), os.Lchown(f.path(name), maker, maker))
}

func TestLookup(t *testing.T) {
	for name, want := range map[string]*Account{"61001": worker, "61001:61002": {61001, []int{61002}}, "root:0": {0, []int{0}},
		"no-such-user": nil, "61001:no-such-group": nil, "-1": nil, "4294967295": nil, "61001:": nil} {
		if got, err := Lookup(name); !reflect.DeepEqual(got, want) || (err == nil) != (want != nil) {
			t.Errorf("%q: got %v, %v", name, got, err)
		}
	}
	if a, err := Lookup(""); err != nil || a.UID == 0 {
		t.Errorf("the default is %v, %v", a, err)
	}
}

func TestFixed(t *testing.T) {
	f := newFolder(t)
	for name, mode := range map[string]os.FileMode{"open": 0o777, "sticky": 0o777 | os.ModeSticky, "theirs": 0o555, "others": 0o755} {
		f.mkdir(name+"/inside", 0o755)
		f.mkdir(name, mode)
	}
	f.must(os.Chown(f.path("theirs"), worker.UID, 0), os.Chown(f.path("others"), 61003, 0))
	f.put("file", "", 0o644)
	f.put("loose", "", 0o666)
	f.link("link", "open/inside", 0)
	f.link("sticky/link", "inside", worker.UID)
	for name, want := range map[string][2]bool{ // for the worker, and for anyone
		"file": {true, true}, "open": {true, true}, "sticky/inside": {true, true}, "missing": {true, true}, "others/inside": {true, false},
		"loose": {}, "open/inside": {}, "theirs/inside": {}, "link": {}, "sticky/link": {}, "sticky/missing": {},
	} {
		for i, a := range []*Account{worker, nil} {
			if err := Fixed(f.path(name), a); (err == nil) != want[i] {
				t.Errorf("%s, for %v: %v", name, a, err)
			}
		}
	}
}

func TestFixedSeesAccessLists(t *testing.T) {
	f := newFolder(t)
	// allow does as `setfacl -m u:61001:...`.
	allow := func(name string, may uint16) {
		const version, owner, user, group, mask, others = 2, 0x01, 0x02, 0x04, 0x10, 0x20
		list := binary.LittleEndian.AppendUint32(nil, version)
		for _, entry := range [][2]uint16{{owner, 7}, {user, may}, {group, 5}, {mask, may}, {others, 5}} {
			list, _ = binary.Append(list, binary.LittleEndian, entry)
			list = binary.LittleEndian.AppendUint32(list, uint32(worker.UID))
		}
		err := unix.Setxattr(f.path(name), "system.posix_acl_access", list, 0)
		if errors.Is(err, unix.ENOTSUP) {
			t.Skip("the filesystem has no access lists")
		}
		f.must(err)
	}
	f.mkdir("written/inside", 0o755)
	f.mkdir("read/inside", 0o755)
	f.put("file", "", 0o644)
	allow("written", 7)
	allow("read", 5)
	allow("file", 6)
	for name, want := range map[string]bool{"read/inside": true, "written": true, "written/inside": false, "written/missing": false, "file": false} {
		for _, a := range []*Account{worker, nil} {
			if err := Fixed(f.path(name), a); (err == nil) != want {
				t.Errorf("%s, for %v: %v", name, a, err)
			}
		}
	}
}

func TestViewLendsWhatIsWantedAndNoMore(t *testing.T) {
	f := newFolder(t)
	f.mkdir("closed/release-1/tool", 0o700)
	f.mkdir("closed", 0o700)
	f.put("closed/release-1/tool/run", "one", 0o700)
	f.put("closed/unnamed", "root's", 0o644)
	f.put("closed/key", "root's", 0o600)
	f.put("creds", "first", 0o600)
	f.link("closed/current", "release-1", 0)
	f.link("closed/release-1/tool/outward", "../../unnamed", 0)
	f.link("planted", "closed/key", worker.UID)
	home, err := worker.MakeHome(f.path("closed/state"))
	f.must(err)
	wanted := Wanted{Paths: []string{f.path("creds"), f.path("planted"), f.path("missing")}, Trees: []string{f.path("closed/current/tool")}}

	without := &View{account: worker, absent: errors.ErrUnsupported}
	if _, err := without.Refresh(wanted); err == nil || !strings.Contains(err.Error(), "cannot read "+f.path("closed")) {
		t.Errorf("with no namespace: %v", err)
	}
	v := NewView(worker, []string{home})
	if v.absent != nil && os.Getenv("CI") != "true" {
		t.Skip(v.absent)
	}
	sees := func(want map[string]string) {
		t.Helper()
		thread, err := v.Refresh(wanted)
		f.must(err)
		for name, text := range want {
			path := thread + "/root" + f.path(name)
			got, _ := os.ReadFile(path)
			if info, _ := os.Stat(path); string(got) != text || text != "" && (!worker.may(info, mayRead) || worker.controls(path, info)) {
				t.Errorf("%s holds %q, want %q and only to read", name, got, text)
			}
		}
	}
	sees(map[string]string{"creds": "first", "closed/current/tool/run": "one", "closed/unnamed": "", "closed/current/tool/outward": "", "planted": ""})
	f.must(os.WriteFile(v.thread+"/root"+home+"/cache", nil, 0o600), os.Remove(home+"/cache"))

	f.put("creds", "second", 0o600)
	f.mkdir("closed/release-2/tool", 0o700)
	f.put("closed/release-2/tool/run", "two", 0o600)
	f.link("closed/next", "release-2", 0)
	f.must(os.Rename(f.path("closed/next"), f.path("closed/current")))
	sees(map[string]string{"creds": "second", "closed/current/tool/run": "two", "closed/release-1/tool/run": ""})

	f.must(os.WriteFile(f.path("creds"), []byte("in place"), 0o600), os.Remove(f.path("closed/release-2/tool/run")))
	sees(map[string]string{"creds": "in place", "closed/current/tool/run": ""})
	f.must(os.WriteFile(f.path("creds"), []byte("and again"), 0o600))
	sees(map[string]string{"creds": "and again"})
	if info, _ := os.Stat(f.path("closed")); info.Mode().Perm() != 0o700 {
		t.Errorf("on the host, the folder is now %s", info.Mode())
	}
}
