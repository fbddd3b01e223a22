package bgp

import (
	"errors"
	"fmt"

	packet "github.com/osrg/gobgp/v3/pkg/packet/bgp"
)

var errHungUp = errors.New("the router closed the connection")

// notification is a session's end with a stated reason.
type notification string

func (n notification) Error() string { return string(n) }

func refusal(format string, args ...any) error { return notification(fmt.Sprintf(format, args...)) }

// routerOffer is what the router's OPEN said.
type routerOffer struct {
	asn             uint32
	ipv4, ipv6      bool
	extendedNextHop bool
	gracefulRestart bool
}

func parseOffer(raw []byte) (*routerOffer, error) {
	message, err := packet.ParseBGPMessage(raw)
	if err != nil {
		return nil, refusal("the router's OPEN is malformed: %v", err)
	}
	open := message.Body.(*packet.BGPOpen)
	offer := &routerOffer{asn: uint32(open.MyAS)}
	for _, parameter := range open.OptParams {
		if p, ok := parameter.(*packet.OptionParameterCapability); ok {
			for _, capability := range p.Capability {
				offer.add(capability)
			}
		}
	}
	// A router that names no family speaks plain IPv4 (RFC 4760, section 8).
	offer.ipv4 = offer.ipv4 || !offer.ipv6
	return offer, nil
}

func (o *routerOffer) add(capability packet.ParameterCapabilityInterface) {
	switch c := capability.(type) {
	case *packet.CapFourOctetASNumber:
		o.asn = c.CapValue
	case *packet.CapMultiProtocol:
		o.ipv4 = o.ipv4 || c.CapValue == packet.RF_IPv4_UC
		o.ipv6 = o.ipv6 || c.CapValue == packet.RF_IPv6_UC
	case *packet.CapExtendedNexthop:
		o.extendedNextHop = true
	case *packet.CapGracefulRestart:
		o.gracefulRestart = true
	}
}

func checkAS(found uint32, s settings) error {
	switch {
	case s.RemoteAS == 0 && found == s.asn:
		return refusal("wrong AS: the router is in our own AS %d, and remote_as is external; set remote_as: internal", found)
	case s.RemoteAS != 0 && found != s.RemoteAS:
		return refusal("wrong AS: the router is AS %d, and remote_as asks for %d; correct remote_as", found, s.RemoteAS)
	}
	return nil
}

// errorCode reads the start of a NOTIFICATION's body.
func errorCode(body []byte) (code [2]uint8) {
	copy(code[:], body)
	return code
}

func explainReceived(body []byte, s settings) error {
	const (
		open         = packet.BGP_ERROR_OPEN_MESSAGE_ERROR
		ceaseBFDDown = 10 // RFC 9384
	)
	code := errorCode(body)
	switch code {
	case [2]uint8{open, packet.BGP_ERROR_SUB_BAD_PEER_AS}:
		return refusal("wrong AS: the router does not expect us to be AS %d; correct bgp_asn, or the router's remote AS", s.asn)
	case [2]uint8{open, packet.BGP_ERROR_SUB_BAD_BGP_IDENTIFIER}:
		return refusal("the router refuses our router ID %s; give this node an address of its own", s.routerID)
	case [2]uint8{packet.BGP_ERROR_CEASE, ceaseBFDDown}:
		return refusal("the router ended the session because its BFD lost us; check the link")
	case [2]uint8{open, packet.BGP_ERROR_SUB_UNACCEPTABLE_HOLD_TIME}:
		return refusal("the router refuses a hold time of %s; raise hold_time", s.HoldTime)
	}
	return refusal("the router ended the session: %s; see its log", packet.NewNotificationErrorCode(code[0], code[1]))
}

func explainSent(body []byte) error {
	code := errorCode(body)
	if code[0] == packet.BGP_ERROR_HOLD_TIMER_EXPIRED {
		return errors.New("the router fell silent for the hold time; check the link and the router")
	}
	return refusal("we ended the session: %s", packet.NewNotificationErrorCode(code[0], code[1]))
}
