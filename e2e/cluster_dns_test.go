package e2e

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/routedlb/routedlb/internal/lab"
)

// nameServer is a BIND whose zones take updates by the key in keyFile.
type nameServer struct {
	host    *lab.Host
	address netip.Addr
	keyFile string
}

const readOnlyZone = "100.168.192.in-addr.arpa"

// startBIND serves each zone with its records.
func startBIND(l *lab.Lab, host *lab.Host, address netip.Addr, zones map[string]string) nameServer {
	s := nameServer{host, address, l.WriteFile("bind/tsig.key", host.Run("tsig-keygen", "lbcluster"))}
	config := fmt.Sprintf(`include %q; controls {};
		options { directory "%s/bind"; pid-file none; session-keyfile none; listen-on { %s; }; listen-on-v6 { none; }; recursion no; dnssec-validation no; notify no; };`,
		s.keyFile, l.Dir, address)
	for zone, records := range zones {
		config += fmt.Sprintf(`zone %q { type primary; file %[2]q; allow-update { %[3]s; }; allow-transfer { any; }; };`, zone,
			l.WriteFile("bind/"+zone, "$TTL 60\n@ SOA ns.invalid. admin.invalid. 1 60 60 60 1\n@ NS ns.invalid.\n"+records+"\n"), map[bool]string{false: "key lbcluster", true: "none"}[zone == readOnlyZone])
	}
	named := host.Start(nil, "named", "-g", "-n", "1", "-c", l.WriteFile("bind/named.conf", config))
	l.Await("BIND", func() error {
		return expect(regexp.MustCompile(`(?m) running$`).MatchString(named.Output()), "%s", named.Output())
	})
	return s
}

// records returns a zone's addresses and pointers, with single spaces.
func (s nameServer) records(zone string) (text string) {
	for line := range strings.Lines(s.host.Run("dig", "+noall", "+answer", "@"+s.address.String(), "AXFR", zone)) {
		if words := strings.Fields(line); words[3] != "SOA" && words[3] != "NS" {
			text += strings.Join(words, " ") + "\n"
		}
	}
	return text
}

func (s nameServer) update(l *lab.Lab, commands string) {
	s.host.Run("nsupdate", "-k", s.keyFile, l.WriteFile("bind/commands", fmt.Sprintf("server %s\n%s\nsend\n", s.address, commands)))
}

var loopback = netip.MustParseAddr("127.0.0.1")

func TestDNSByRFC2136(t *testing.T) {
	t.Parallel()
	k := newKVM(t)
	const theirs = "*.example.test. 60 IN A 192.0.2.1\nmaster-00.ocp.example.test. 60 IN A 192.168.11.20\n"
	bind := startBIND(k.Lab, k.host.Host, loopback, map[string]string{"example.test": theirs + "api.ocp CNAME elsewhere.invalid.", "11.168.192.in-addr.arpa": "", readOnlyZone: ""})
	file := k.clusterFile(1, 1, 1, 0)
	k.host.WriteFile("cluster.yaml", file)

	t.Log("what it prints is a zone file's content")
	k.host.WriteFile("zone", "@ 60 SOA ns.invalid. admin.invalid. 1 60 60 60 1\n@ 60 NS ns.invalid.\nns.invalid. 60 A 192.0.2.1\n"+k.ok("dns"))
	contains(t, strings.Join(strings.Fields(k.host.Shell("named-checkzone -i local -D . zone")), " "),
		"*.apps.ocp.example.test. 300 IN A 192.168.100.250", "30.11.168.192.in-addr.arpa. 300 IN PTR worker-00.ocp.example.test.")
	contains(t, k.fails("dns", "--publish"), "nowhere to publish")

	t.Log("a wrong key, and a record of somebody else's, stop it before any change")
	file += "dns:\n  rfc2136: {server: 127.0.0.1, key_file: tsig.key}\n"
	k.host.WriteFile("cluster.yaml", file)
	k.host.Shell("tsig-keygen lbcluster > tsig.key")
	contains(t, k.fails("dns", "--publish"), "does not accept the key")
	k.host.WriteFile("tsig.key", "\ufeff# for lbcluster\r\n"+strings.ReplaceAll(readFile(t, bind.keyFile), "\n", "\r\n"))
	before := bind.records("example.test")
	contains(t, k.fails("dns", "--publish"), "api.ocp.example.test. that this cluster did not make", "nothing has changed")
	contains(t, k.fails("dns", "--check", "--resolver", "127.0.0.1"), "1 of 12 records", "worker-00.ocp.example.test.")
	if bind.records("example.test") != before {
		t.Error(bind.records("example.test"))
	}

	bind.update(k.Lab, "delete api.ocp.example.test CNAME")
	contains(t, k.ok("dns", "--publish"), "somebody else's", "has no zone for it")
	contains(t, bind.records("example.test"), "*.apps.ocp.example.test. 300 IN A 192.168.100.250", "master-00.ocp.example.test. 60 IN A")
	contains(t, k.ok("dns", "--publish"), "nothing to change")
	k.host.ResolveBy(loopback)
	for _, check := range []string{k.fails("dns", "--check"), k.fails("dns", "--check", "--resolver", "127.0.0.1:53")} {
		contains(t, check, "11 of 12 records", "240.100.168.192.in-addr.arpa.")
	}

	t.Log("only its own records follow the file, and go")
	k.host.WriteFile("cluster.yaml", file+"  ttl: 30\n")
	k.ok("dns", "--publish")
	contains(t, bind.records("example.test"), "api.ocp.example.test. 30 IN A", "master-00.ocp.example.test. 60 IN A")
	const added = "worker-00.ocp.example.test. 30 IN A 192.0.2.2"
	bind.update(k.Lab, "delete worker-00.ocp.example.test A\nadd "+added)
	contains(t, k.fails("dns", "--remove"), "not agreed")
	contains(t, k.ok("dns", "--remove", "--yes"), "somebody has changed it")
	if left := bind.records("example.test") + bind.records("11.168.192.in-addr.arpa"); left != theirs+added+"\n" {
		t.Errorf("left:\n%s", left)
	}
	bind.update(k.Lab, "delete worker-00.ocp.example.test A")
	k.ok("dns", "--publish")

	t.Log("they stay its own while the file names another server, and an address can be corrected until something is built")
	k.host.WriteFile("cluster.yaml", edit(t, file, "127.0.0.1", "localhost"))
	contains(t, k.fails("dns", "--remove", "--yes"), "10 records of this cluster remain at 127.0.0.1:53")
	k.host.WriteFile("cluster.yaml", edit(t, file, "100.250", "100.251"))
	k.ok("dns", "--publish", "--yes")
	contains(t, bind.records("example.test"), "*.apps.ocp.example.test. 300 IN A 192.168.100.251")
	k.ok("destroy", "--yes")
	if left := bind.records("example.test"); left != theirs {
		t.Errorf("left:\n%s", left)
	}
	if secret := regexp.MustCompile(`secret "(.*)"`).FindStringSubmatch(readFile(t, bind.keyFile))[1]; strings.Contains(k.said, secret) {
		t.Error("the key was shown")
	}
}

const accessKey = "[default]\r\naws_access_key_id = TESTKEY\r\naws_secret_access_key = TESTSECRET\r\n"

// moto stands in for Route 53.
func TestDNSInRoute53(t *testing.T) {
	t.Parallel()
	k := newKVM(t)
	k.host.Start([]string{"AWS_EC2_METADATA_DISABLED=true"}, lab.Tools("cloud/bin/moto_server"), "--host", "127.0.0.1", "--port", "5000")
	call := func(path, body string) (string, error) {
		return k.host.Try("", "curl", "-sSf", "-X", map[bool]string{true: "GET", false: "POST"}[body == ""], "-H", "Content-Type: text/xml", "--data", body,
			"--aws-sigv4", "aws:amz:us-east-1:route53", "--user", "TESTKEY:TESTSECRET", "http://127.0.0.1:5000/2013-04-01/hostedzone"+path)
	}
	must := func(path, body string) string {
		t.Helper()
		answer, err := call(path, body)
		if err != nil {
			t.Fatal(err)
		}
		return answer
	}
	k.AwaitUpTo(emulated, "moto", func() error { _, err := call("", ""); return err })
	var zones []string
	for _, name := range []string{"example.test", "168.192.in-addr.arpa"} {
		answer := must("", fmt.Sprintf("<CreateHostedZoneRequest><Name>%s</Name><CallerReference>%[1]s</CallerReference></CreateHostedZoneRequest>", name))
		zones = append(zones, regexp.MustCompile(`/hostedzone/(\w+)`).FindStringSubmatch(answer)[1])
	}
	change := func(action string, names ...string) {
		var changes string
		for _, name := range names {
			changes += "<Change><Action>" + action + "</Action><ResourceRecordSet><Name>" + name + ".example.test.</Name><Type>A</Type><TTL>60</TTL>" +
				"<ResourceRecords><ResourceRecord><Value>192.0.2.1</Value></ResourceRecord></ResourceRecords></ResourceRecordSet></Change>"
		}
		must("/"+zones[0]+"/rrset", "<ChangeResourceRecordSetsRequest><ChangeBatch><Changes>"+changes+"</Changes></ChangeBatch></ChangeResourceRecordSetsRequest>")
	}
	ours := func() string {
		return must("/"+zones[0]+"/rrset?name=host-299.example.test.", "") + must("/"+zones[1]+"/rrset", "")
	}

	t.Log("somebody else's record is found, also on the second page")
	var others []string
	for i := range 300 {
		others = append(others, fmt.Sprintf("host-%03d", i))
	}
	change("CREATE", append(others, "worker-00.ocp")...)
	file := k.clusterFile(1, 1, 1, 0) + fmt.Sprintf("dns:\n  route53: {zone_ids: [%s], endpoint: 'http://127.0.0.1:5000', credentials_file: aws}\n", strings.Join(zones, ", "))
	k.host.WriteFile("cluster.yaml", file)
	k.host.WriteFile("aws", accessKey)
	contains(t, k.fails("dns", "--publish"), "worker-00.ocp.example.test. that this cluster did not make")
	change("DELETE", "worker-00.ocp")
	before := ours()

	k.ok("dns", "--publish")
	contains(t, ours(), "api-int.ocp.example.test.", ".apps.ocp.example.test.", "192.168.100.250", "30.11.168.192.in-addr.arpa.")
	contains(t, k.ok("dns", "--publish"), "nothing to change")
	k.host.WriteFile("cluster.yaml", file+"  ttl: 31\n")
	k.ok("dns", "--publish")
	if retimed := strings.Count(ours(), "<TTL>31</TTL>"); retimed != 12 {
		t.Errorf("%d records have the new TTL", retimed)
	}
	k.ok("dns", "--remove", "--yes")
	if ours() != before {
		t.Errorf("got %s\nafter %s", ours(), before)
	}
}
