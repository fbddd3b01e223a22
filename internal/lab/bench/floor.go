package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	packet "github.com/osrg/gobgp/v3/pkg/packet/bgp"

	"github.com/routedlb/routedlb/internal/lab"
)

// floor is the least that any agent could do: on HAProxy's log line, or its
// hanging up, write a withdrawal that is already encoded. It checks nothing.
// What it takes is what HAProxy, the kernel and the router take.
type floor struct {
	plainHAProxy
	session net.Conn
}

func (c *floor) encode(m *packet.BGPMessage) []byte {
	raw, err := m.Serialize()
	if err != nil {
		c.T.Fatalf("%v", err)
	}
	return raw
}

func (c *floor) socket() string { return filepath.Join(c.Dir, "floor.sock") }

func (c *floor) start() {
	c.global = "global\n  stats socket " + c.socket() + " level admin\n  stats timeout 1h\nring events\n  format raw\n"
	c.backend = "  option log-health-checks\n  log ring@events local0 notice\n"
	var err error
	router := netip.AddrPortFrom(c.rack.IPv4(lab.RouterHost), 179)
	if c.session, err = c.rack.LB.Dial(context.Background(), "tcp", router.String()); err != nil {
		c.T.Fatalf("%v", err)
	}
	// A hold time of 0 needs no keepalives.
	ipv4 := packet.NewOptionParameterCapability([]packet.ParameterCapabilityInterface{packet.NewCapMultiProtocol(packet.RF_IPv4_UC)})
	c.send(c.encode(packet.NewBGPOpenMessage(lab.LBAS, 0, c.rack.IPv4(lab.LBHost).String(), []packet.OptionParameterInterface{ipv4})))
	c.send(c.encode(packet.NewBGPKeepAliveMessage()))
	go func(session net.Conn) { _, _ = io.Copy(io.Discard, session) }(c.session) // until stop
	c.revive()
}

// send leaves a failure to show as a route that never comes.
func (c *floor) send(raw []byte) { _, _ = c.session.Write(raw) }

func (c *floor) revive() {
	prefix := []*packet.IPAddrPrefix{packet.NewIPAddrPrefix(32, c.vip.String())}
	withdraw := c.encode(packet.NewBGPUpdateMessage(prefix, nil, nil))
	announce := c.encode(packet.NewBGPUpdateMessage(nil, []packet.PathAttributeInterface{
		packet.NewPathAttributeOrigin(0),
		packet.NewPathAttributeAsPath([]packet.AsPathParamInterface{packet.NewAsPathParam(packet.BGP_ASPATH_ATTR_TYPE_SEQ, []uint16{lab.LBAS})}),
		packet.NewPathAttributeNextHop(c.rack.IPv4(lab.LBHost).String()),
	}, prefix))
	c.plainHAProxy.revive()
	var ring net.Conn
	c.Await("HAProxy", func() (err error) {
		if ring, err = net.DialTimeout("unix", c.socket(), time.Second); err == nil {
			_, err = io.WriteString(ring, "show events events -w\n")
		}
		return err
	})
	go func(session net.Conn) {
		defer ring.Close()
		for lines := bufio.NewScanner(ring); lines.Scan(); {
			if line := lines.Text(); strings.HasSuffix(line, " DOWN.") {
				_, _ = session.Write(withdraw)
			} else if strings.HasSuffix(line, " UP.") {
				_, _ = session.Write(announce)
			}
		}
		_, _ = session.Write(withdraw)
	}(c.session)
}

func (c *floor) stop() {
	c.send(c.encode(packet.NewBGPNotificationMessage(packet.BGP_ERROR_CEASE, packet.BGP_ERROR_SUB_ADMINISTRATIVE_SHUTDOWN, nil)))
	c.session.Close()
	c.killAll()
}
