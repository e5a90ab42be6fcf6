//go:build !unix

package egress

import (
	"errors"
	"net"
)

// readNow needs a socket that does not block. Without one, a short deadline does its job.
func readNow(net.Conn, []byte) (int, error) { return 0, errors.ErrUnsupported }

func awaitBriefly(net.Conn) {}
