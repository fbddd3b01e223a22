package sockets

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Socket is one TCP socket of this network namespace.
type Socket struct {
	Local, Remote netip.AddrPort
	inode         uint32
}

// Listening returns the listening sockets.
func Listening() ([]Socket, error) { return list(1 << netlink.TCP_LISTEN) }

// Connected returns the connections that can still carry data one way or both.
func Connected() ([]Socket, error) {
	return list(1<<netlink.TCP_ESTABLISHED | 1<<netlink.TCP_CLOSE_WAIT)
}

// diagRequest is the kernel's inet_diag_req_v2. The netlink library's own asks
// for sockets in every state, which on a busy node are very many.
type diagRequest [56]byte

func (r *diagRequest) Len() int          { return len(r) }
func (r *diagRequest) Serialize() []byte { return r[:] }

func list(states uint32) ([]Socket, error) {
	families := []uint8{unix.AF_INET}
	if HasIPv6() {
		families = append(families, unix.AF_INET6)
	}
	var all []Socket
	for _, family := range families {
		body := &diagRequest{family, unix.IPPROTO_TCP}
		binary.NativeEndian.PutUint32(body[4:], states)
		request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
		request.AddData(body)
		err := request.ExecuteIter(unix.NETLINK_INET_DIAG, nl.SOCK_DIAG_BY_FAMILY, func(message []byte) bool {
			if len(message) >= 72 {
				all = append(all, parseDiag(message))
			}
			return true
		})
		if err != nil {
			return nil, fmt.Errorf("list TCP sockets: %w", err)
		}
	}
	return all, nil
}

// parseDiag reads an inet_diag_msg.
func parseDiag(m []byte) Socket {
	end := func(port, address int) netip.AddrPort {
		addr := netip.AddrFrom16([16]byte(m[address:])).Unmap()
		if m[0] == unix.AF_INET {
			addr = netip.AddrFrom4([4]byte(m[address:]))
		}
		return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(m[port:]))
	}
	return Socket{Local: end(4, 8), Remote: end(6, 24), inode: binary.NativeEndian.Uint32(m[68:])}
}
