// Package privilege lets a process that was started as root give that up, and still read the files that it was pointed to.
package privilege

import (
	"fmt"
	"os/user"
	"slices"
	"strconv"
	"strings"
)

const (
	defaultUser = "toolhost"
	// defaultID is no user's, by convention. It is not nobody's, which sandboxes and other services run as.
	defaultID = 65532
)

// An Account is a user with its groups, of which the first is its own.
type Account struct {
	UID    int
	Groups []int
}

// Lookup reads USER or USER:GROUP, each a name or a number. Empty means the user toolhost if there is one, and otherwise 65532.
func Lookup(name string) (*Account, error) {
	if name == "" {
		if a, err := Lookup(defaultUser); err == nil {
			return a, nil
		}
		name = strconv.Itoa(defaultID)
	}
	name, group, hasGroup := strings.Cut(name, ":")
	uid, numeric := parseID(name)
	find := user.Lookup
	if numeric {
		find = user.LookupId
	}
	a := &Account{UID: uid, Groups: []int{uid}}
	if u, err := find(name); err == nil {
		a.UID, _ = parseID(u.Uid)
		a.Groups[0], _ = parseID(u.Gid)
		others, _ := u.GroupIds()
		for _, other := range others {
			if gid, ok := parseID(other); ok && !slices.Contains(a.Groups, gid) {
				a.Groups = append(a.Groups, gid)
			}
		}
	} else if !numeric {
		return nil, fmt.Errorf("there is no user %.60q; give a user's name or number", name)
	}
	if hasGroup {
		gid, err := LookupGroup(group)
		if err != nil {
			return nil, err
		}
		a.Groups = []int{gid}
	}
	return a, nil
}

// LookupGroup reads a group's name or number.
func LookupGroup(name string) (int, error) {
	if gid, ok := parseID(name); ok {
		return gid, nil
	}
	if group, err := user.LookupGroup(name); err == nil {
		if gid, ok := parseID(group.Gid); ok {
			return gid, nil
		}
	}
	return 0, fmt.Errorf("there is no group %.60q; make it with groupadd, or give a group's number", name)
}

// parseID leaves out the highest ids, of which one tells the kernel to change nothing.
func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return int(id), err == nil
}
