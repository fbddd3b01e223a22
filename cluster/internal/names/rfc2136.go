package names

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/routedlb/routedlb/agent/config"
	"github.com/routedlb/routedlb/internal/yamlin"
)

// updater speaks RFC 2136.
type updater struct {
	server, keyName, algorithm string
	client                     *dns.Client
	// zones holds that of each name that find has been asked for.
	zones map[string]string
}

var (
	keyComment   = regexp.MustCompile(`(?m)(^|\s)(#|//).*$`)
	keyName      = regexp.MustCompile(`\bkey\s+"?([\w.-]+)"?\s*\{`)
	keyAlgorithm = regexp.MustCompile(`\balgorithm\s+"?([\w.-]+)"?\s*;`)
	keySecret    = regexp.MustCompile(`\bsecret\s+"([A-Za-z0-9+/=]+)"\s*;`)
)

func newUpdater(server, keyFile string) (*updater, error) {
	data, err := config.Read(keyFile)
	if err != nil {
		return nil, err
	}
	text, _ := yamlin.ToUTF8(data)
	text = keyComment.ReplaceAll(text, nil)
	field := func(pattern *regexp.Regexp) string {
		if found := pattern.FindAllSubmatch(text, 2); len(found) == 1 {
			return string(found[0][1])
		}
		return ""
	}
	name, algorithm, secret := field(keyName), dns.CanonicalName(field(keyAlgorithm)), field(keySecret)
	if _, err := base64.StdEncoding.DecodeString(secret); err != nil || name == "" || secret == "" {
		return nil, fmt.Errorf("%s does not hold one TSIG key; use what `tsig-keygen NAME` prints", keyFile)
	}
	if !slices.Contains([]string{dns.HmacSHA1, dns.HmacSHA224, dns.HmacSHA256, dns.HmacSHA384, dns.HmacSHA512}, algorithm) {
		return nil, fmt.Errorf("%s: the algorithm is not one of hmac-sha1 to hmac-sha512; make a key with `tsig-keygen NAME`", keyFile)
	}
	name = dns.CanonicalName(name)
	return &updater{server, name, algorithm, &dns.Client{Net: "tcp", Timeout: 3 * askLimit, TsigSecret: map[string]string{name: secret}}, map[string]string{}}, nil
}

// exchange signs questions too, since a server may choose its view by the key.
func (u *updater) exchange(ctx context.Context, message *dns.Msg) (*dns.Msg, error) {
	reply, _, err := u.client.ExchangeContext(ctx, message.SetTsig(u.keyName, u.algorithm, 300, time.Now().Unix()), u.server)
	switch {
	case reply != nil && reply.IsTsig() != nil && reply.IsTsig().Error == dns.RcodeBadTime:
		return nil, errors.New("its clock and ours are more than five minutes apart; set them")
	case reply != nil && reply.IsTsig() != nil && reply.IsTsig().Error != 0:
		return nil, fmt.Errorf("it does not accept the key %s; check key_file", u.keyName)
	case err == nil && reply.IsTsig() == nil:
		return nil, fmt.Errorf("its answer (%s) is not signed; check that it knows the key %s", dns.RcodeToString[reply.Rcode], u.keyName)
	}
	return reply, err
}

func (u *updater) findZone(ctx context.Context, name string) (string, error) {
	for _, start := range dns.Split(name) {
		question := new(dns.Msg).SetQuestion(name[start:], dns.TypeSOA)
		question.RecursionDesired = false
		reply, err := u.exchange(ctx, question)
		if err != nil || !reply.Authoritative {
			return "", err
		}
		for _, rr := range slices.Concat(reply.Answer, reply.Ns) {
			// BIND answers for private addresses from empty zones of its own, which have serial 0.
			if soa, ok := rr.(*dns.SOA); ok && soa.Serial == 0 && soa.Mbox == "." {
				return "", nil
			} else if ok && dns.IsSubDomain(soa.Hdr.Name, name) {
				return soa.Hdr.Name, nil
			}
		}
	}
	return "", nil
}

// rr is made anew for each use, as the library changes it.
func (r Record) rr() []dns.RR {
	parsed, _ := dns.NewRR(r.String()) // the loader has checked its parts
	return []dns.RR{parsed}
}

// update returns false if the message's prerequisites do not hold.
func (u *updater) update(ctx context.Context, r Record, fill func(*dns.Msg)) (bool, error) {
	message := new(dns.Msg).SetUpdate(u.zones[r.Name])
	fill(message)
	reply, err := u.exchange(ctx, message)
	switch {
	case err != nil:
		return false, err
	case reply.Rcode == dns.RcodeSuccess, reply.Rcode == dns.RcodeYXRrset, reply.Rcode == dns.RcodeNXRrset:
		return reply.Rcode == dns.RcodeSuccess, nil
	case reply.Rcode == dns.RcodeRefused, reply.Rcode == dns.RcodeNotAuth:
		return false, fmt.Errorf("%w; let the key %s update the zone %s", errRefused, u.keyName, u.zones[r.Name])
	}
	return false, fmt.Errorf("it answers %s", dns.RcodeToString[reply.Rcode])
}

func requireAbsent(message *dns.Msg, r Record) {
	message.RRsetNotUsed(append(r.rr(), &dns.CNAME{Hdr: dns.RR_Header{Name: r.Name, Rrtype: dns.TypeCNAME}}))
}

func (u *updater) placeOf(Record) string { return u.server }

var errRefused = errors.New("it refuses the update")

// find sends prerequisites alone. A question could be answered by a wildcard further up.
func (u *updater) find(ctx context.Context, r Record) (_ finding, err error) {
	if u.zones[r.Name], err = u.findZone(ctx, r.Name); err != nil || u.zones[r.Name] == "" {
		return noZone, err
	}
	if holds, err := u.update(ctx, r, func(m *dns.Msg) { requireAbsent(m, r) }); errors.Is(err, errRefused) && r.Type == PTR {
		return noZone, nil
	} else if holds || err != nil {
		return absent, err
	}
	if holds, err := u.update(ctx, r, func(m *dns.Msg) { m.Used(r.rr()) }); holds || err != nil {
		return same, err
	}
	return other, nil
}

func (u *updater) change(ctx context.Context, r Record, fill func(*dns.Msg)) error {
	held, err := u.update(ctx, r, fill)
	if err == nil && !held {
		err = errors.New("somebody has just changed it; try again")
	}
	return err
}

func (u *updater) create(ctx context.Context, r Record) error {
	return u.change(ctx, r, func(m *dns.Msg) { requireAbsent(m, r); m.Insert(r.rr()) })
}

func (u *updater) retime(ctx context.Context, r Record) error {
	return u.change(ctx, r, func(m *dns.Msg) { m.Used(r.rr()); m.Remove(r.rr()); m.Insert(r.rr()) })
}

func (u *updater) remove(ctx context.Context, r Record) error {
	return u.change(ctx, r, func(m *dns.Msg) { m.Used(r.rr()); m.Remove(r.rr()) })
}
