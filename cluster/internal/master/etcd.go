package master

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
)

// Member is one of etcd's.
type Member struct {
	ID      uint64
	Address netip.Addr
	// Healthy means that it votes, and has just answered a read that takes a quorum.
	Healthy bool
}

// The operator gives this container the endpoints and the certificates.
const etcdctl = `container=$(crictl ps -q --name '^etcdctl$' | head -n 1)
[ -n "$container" ] || { echo "etcd's pod does not run" >&2; exit 1; }
crictl exec "$container" etcdctl `

type listedMember struct {
	ID                   uint64
	PeerURLs, ClientURLs []string
	IsLearner            bool
}

func (l listedMember) address() (address netip.Addr) {
	if len(l.PeerURLs) > 0 {
		if u, err := url.Parse(l.PeerURLs[0]); err == nil {
			address, _ = netip.ParseAddr(u.Hostname())
		}
	}
	return address
}

func (m Master) list(ctx context.Context) ([]listedMember, error) {
	var list struct{ Members []listedMember }
	text, err := m.look(ctx, etcdctl+"member list -w json")
	if err == nil && (json.Unmarshal(text, &list) != nil || len(list.Members) == 0) {
		err = errors.New("etcdctl lists no member")
	}
	return list.Members, err
}

// Members returns all, with their health as this master sees it.
func (m Master) Members(ctx context.Context) (members []Member, _ error) {
	listed, err := m.list(ctx)
	if err != nil {
		return nil, err
	}
	type endpoint struct {
		Endpoint string
		Health   bool
	}
	var endpoints []endpoint
	// It exits 1 if any is unhealthy.
	if text, err := m.look(ctx, etcdctl+"endpoint health --cluster -w json"); json.Unmarshal(text, &endpoints) != nil {
		return nil, errors.Join(errors.New("etcdctl reports no health"), err)
	}
	for _, l := range listed {
		answers := slices.ContainsFunc(endpoints, func(e endpoint) bool { return e.Health && slices.Contains(l.ClientURLs, e.Endpoint) })
		members = append(members, Member{l.ID, l.address(), answers && !l.IsLearner})
	}
	return members, nil
}

// RemoveMember removes the one at that address, if any.
func (m Master) RemoveMember(ctx context.Context, address netip.Addr) error {
	listed, err := m.list(ctx)
	for _, l := range listed {
		if err == nil && l.address() == address {
			_, err = m.look(ctx, fmt.Sprintf("%smember remove %x", etcdctl, l.ID))
		}
	}
	return err
}
