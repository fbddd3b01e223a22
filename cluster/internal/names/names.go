// Package names prints, publishes and checks a cluster's DNS records.
//
// Invariants:
//   - A record is noted as ours before it is made, and only if nothing had its name.
//   - Only a record that is ours, and still has our value, is changed or removed.
package names

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/routedlb/routedlb/cluster/spec"
)

// Type is a record's.
type Type string

// OpenShift needs no others.
const (
	A   Type = "A"
	PTR Type = "PTR"
)

// Record has names that end in a dot.
type Record struct {
	Name  string `json:"name"`
	Type  Type   `json:"type"`
	Value string `json:"value"`
	TTL   int    `json:"ttl"`
}

// String is its line in a zone file.
func (r Record) String() string { return fmt.Sprintf("%s %d IN %s %s", r.Name, r.TTL, r.Type, r.Value) }

// Records returns those of the VIPs and of nodes: the addresses, then the pointers.
func Records(c *spec.Cluster, nodes []spec.Node) []Record {
	var forward, reverse []Record
	add := func(host string, ip netip.Addr, pointed bool) {
		name := host + "." + c.DNSName() + "."
		if forward = append(forward, Record{name, A, ip.String(), c.DNS.TTL}); pointed {
			arpa, _ := dns.ReverseAddr(ip.String()) // it is an address
			reverse = append(reverse, Record{arpa, PTR, name, c.DNS.TTL})
		}
	}
	add("api", c.APIVIP, true)
	add("api-int", c.APIIntVIP, c.APIIntVIP != c.APIVIP)
	add("*.apps", c.IngressVIP, false)
	for _, n := range nodes {
		add(n.Name, n.IP, true)
	}
	return append(forward, reverse...)
}

// Answer is what a resolver says of a record.
type Answer struct {
	Record
	OK  bool   `json:"ok"`
	Got string `json:"got"`
}

const askLimit = 5 * time.Second

// Check asks server for each record or, if that is not valid, this machine's resolver.
func Check(ctx context.Context, records []Record, server netip.AddrPort) (answers []Answer, _ error) {
	for _, r := range records {
		// A literal star would be answered by a record that is no wildcard.
		name := strings.Replace(r.Name, "*", "lbcluster-check", 1)
		var (
			got []string
			err error
		)
		if server.IsValid() {
			got, err = ask(ctx, server, name, r.Type)
		} else {
			got, err = resolve(ctx, name, r.Type)
		}
		if err != nil {
			return nil, fmt.Errorf("the resolver does not answer for %s: %w; name another with --resolver", name, err)
		}
		same := func(value string) bool { return strings.EqualFold(value, r.Value) }
		// A second address would send clients astray, and a second name does no harm.
		answer := Answer{r, slices.ContainsFunc(got, same) && (len(got) == 1 || r.Type == PTR), strings.Join(got, " ")}
		answers = append(answers, answer)
	}
	return answers, nil
}

func ask(ctx context.Context, server netip.AddrPort, name string, kind Type) (got []string, err error) {
	var reply *dns.Msg
	for try := 0; try < 3 && reply == nil; try++ {
		reply, _, err = (&dns.Client{Timeout: askLimit}).ExchangeContext(ctx, new(dns.Msg).SetQuestion(name, dns.StringToType[string(kind)]), server.String())
	}
	if err != nil {
		return nil, err
	}
	for _, rr := range reply.Answer {
		if rr.Header().Rrtype == dns.StringToType[string(kind)] {
			got = append(got, dns.Field(rr, 1))
		}
	}
	return got, nil
}

func resolve(ctx context.Context, name string, kind Type) (got []string, err error) {
	if kind == PTR {
		octets := strings.Split(name, ".")[:4]
		slices.Reverse(octets)
		got, err = net.DefaultResolver.LookupAddr(ctx, strings.Join(octets, "."))
	} else {
		got, err = net.DefaultResolver.LookupHost(ctx, name)
	}
	// A refusal is an answer too.
	if failure, ok := errors.AsType[*net.DNSError](err); ok && (failure.IsNotFound || failure.Err == "server misbehaving") {
		err = nil
	}
	return got, err
}
