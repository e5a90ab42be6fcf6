package natstest

import (
	"fmt"
	"net"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// Cluster runs three JetStream servers until the test ends, and returns once they have a leader.
func Cluster(t testing.TB) []*server.Server {
	t.Helper()
	ports := FreePorts(t, 3)
	var routes []*url.URL
	for _, port := range ports {
		routes = append(routes, &url.URL{Scheme: "nats", Host: fmt.Sprint("127.0.0.1:", port)})
	}
	var nodes []*server.Server
	for i, port := range ports {
		nodes = append(nodes, Start(t, &server.Options{
			ServerName: fmt.Sprint("node", i),
			Cluster:    server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: port},
			Routes:     routes,
		}))
	}
	leadsAll := func(s *server.Server) bool { return len(s.JetStreamClusterPeers()) == len(nodes) }
	for deadline := time.Now().Add(2 * time.Minute); !slices.ContainsFunc(nodes, leadsAll); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the cluster elected no leader")
		}
	}
	return nodes
}

// FreePorts returns ports of 127.0.0.1 that were free a moment ago, for servers that must know each other's before they start.
func FreePorts(t testing.TB, count int) []int {
	t.Helper()
	ports := make([]int, count)
	for i := range ports {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		ports[i] = listener.Addr().(*net.TCPAddr).Port
	}
	return ports
}
