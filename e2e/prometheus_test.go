package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/routedlb/routedlb/internal/lab"
)

const alertRules = "../configs/prometheus/alerts.yaml"

func TestAlertRulesPassPromtool(t *testing.T) {
	t.Parallel()
	const cases = "testdata/alerts_test.yaml"
	if result := lab.Execute(t, "promtool", "test", "rules", cases); result.Code != 0 {
		t.Errorf("got %+v", result)
	}
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readFile(t, alertRules), -1) {
		if !strings.Contains(readFile(t, cases), `"`+alert[1]+`"`) {
			t.Errorf("%s has no test", alert[1])
		}
	}
}

// metric returns -1 for a series that is absent.
func metric(t *testing.T, a *lab.Agent, series string) float64 {
	t.Helper()
	for line := range strings.Lines(metricsOf(t, a)) {
		if text, ok := strings.CutPrefix(line, "routedlb_"+series+" "); ok {
			value, _ := strconv.ParseFloat(strings.TrimSpace(text), 64)
			return value
		}
	}
	return -1
}

func TestMetricsCountWhatHappened(t *testing.T) {
	r := newRig(t)
	a := r.serve(routed + apiService + "    allow_from: [192.168.20.0/24]\n" + edit(t, webService, "check inter", "maxconn 1 inter"))
	await := func(series string, low, high float64) {
		t.Helper()
		r.Await(series, func() error {
			value := metric(t, a, series)
			return expect(value >= low && value <= high, "it is %v", value)
		})
	}
	for range 6 {
		ask(t, r.Client, apiURL)
	}
	refused(t, r.rack.Nodes, apiURL)
	await(`service_connections_total{service="api"}`, 6, 6)
	await(`backend_connections_total{backend="m0",service="api"}`, float64(r.m0.Requests()), float64(r.m0.Requests()))
	await(`service_received_bytes_total{service="api"}`, 6*50, 6*200)
	await(`service_sent_bytes_total{service="api"}`, 6*150, 6*400)
	await(`service_refused_connections_total{service="api"}`, 1, 1)

	stream := r.Client.OpenStream(webPort)
	waiting, err := r.Client.Dial(t.Context(), "tcp", webPort.String())
	if err != nil {
		t.Fatal(err)
	}
	await(`service_queued_connections{service="web"}`, 1, 1)
	await(`backend_open_connections{backend="w0",service="web"}`, 1, 1)
	waiting.Close()
	stream.Close()

	// A backend that costs no route is no reaction, and nor is a drain.
	r.m0.SetReady(false)
	await(`backend_downs_total{backend="m0",service="api"}`, 1, 1)
	await(`backend_check_failures_total{backend="m0",service="api"}`, 3, 3)
	a.Ctl("drain", "--notice", "0s")
	r.router.AwaitNextHops(apiVIP)
	a.Ctl("undrain")
	r.awaitServing(a)
	await("reaction_seconds_count", 0, 0)
	r.m1.SetReady(false)
	r.router.AwaitNextHops(apiVIP)
	await("reaction_seconds_count", 1, 1)
	await("reaction_seconds_sum", 1e-6, 40)

	if _, body, _ := a.Host.Get("http://127.0.0.1:9179/metrics?backends=false"); strings.Contains(body, "backend=") || !strings.Contains(body, "routedlb_service_sent") {
		t.Errorf("got:\n%s", body)
	}
	// A scrape goes on while HAProxy is frozen, when it is needed most.
	signalPID(t, a.Status().HAProxy.PID, syscall.SIGSTOP)
	await("reaction_seconds_count", 2, 2)
	await("haproxy_up", 0, 0)
}

// secureWeb writes a web config, and the client's settings that fit it.
func secureWeb(t *testing.T, l *lab.Lab) (server, client string) {
	t.Helper()
	writeCertificate(t, l, "web", lb1, lb2)
	hash, _ := bcrypt.GenerateFromPassword([]byte("s3cret"), bcrypt.MinCost)
	return l.WriteFile("web.yaml", fmt.Sprintf("tls_server_config: {cert_file: web.crt, key_file: web.key}\nbasic_auth_users: {scraper: '%s'}\n", hash)),
		"tls_config: {ca_file: web.crt}, basic_auth: {username: scraper, password: s3cret}"
}

// query returns the values of an instant query.
func query(from *lab.Host, expression string) (values []string, err error) {
	_, body, err := from.Get("http://127.0.0.1:9090/api/v1/query?query=" + url.QueryEscape(expression))
	var answer struct {
		Data struct{ Result []struct{ Value [2]any } }
	}
	if err == nil {
		err = json.Unmarshal([]byte(body), &answer)
	}
	for _, result := range answer.Data.Result {
		values = append(values, fmt.Sprint(result.Value[1]))
	}
	if values = slices.DeleteFunc(values, func(v string) bool { return v == "NaN" }); err == nil && len(values) == 0 {
		err = fmt.Errorf("no data: %s", body)
	}
	return values, err
}

func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	var dashboard struct {
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	if err := json.Unmarshal([]byte(readFile(t, "../configs/prometheus/dashboard.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	fill := strings.NewReplacer("$job", "routedlb", "$instance", ".*", "$service", ".*", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, fill.Replace(target.Expr))
		}
	}
	labelValues := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, labelValues.ReplaceAllString(fill.Replace(variable.Query), `count by ($2) ($1) unless on ($2) vector(0)`))
		}
	}
	if len(queries) < 25 {
		t.Fatalf("only %d queries were found", len(queries))
	}
	return queries
}

func TestPrometheusScrapesASecuredFleet(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 11, 12)
	router := l.StartRouter(lab.RouterOptions{Kind: lab.BIRD})
	backend := l.Racks[0].Nodes.StartStandIn(netip.MustParseAddrPort("192.168.11.12:7000"))
	web, client := secureWeb(t, l)
	config := "services: &services\n" + webService + "configs:\n"
	for i := range l.Racks {
		config += fmt.Sprintf("  lb%d: {address: 192.168.1%[1]d.2, bgp_asn: 64998, bgp_neighbors: [192.168.1%[1]d.1], services: *services}\n", i+1)
	}
	var agents []*lab.Agent
	for _, rack := range l.Racks {
		a := rack.LB.NewAgent(raceBin, config)
		a.Args = []string{"--web-config", web}
		agents = append(agents, a.Start())
	}
	router.AwaitNextHops(ingressVIP, lb1, lb2)

	for address, want := range map[string]int{
		"http://scraper:s3cret@192.168.11.2:9179/metrics": 400, "https://192.168.11.2:9179/v1/status": 401,
		"https://scraper:guess@192.168.11.2:9179/metrics": 401, "https://scraper:s3cret@192.168.11.2:9179/metrics": 200,
	} {
		if status, _, err := l.Client.Get(address); status != want && (want != 400 || err == nil) {
			t.Errorf("%s gave %d, %v", address, status, err)
		}
	}
	fleet := []string{filepath.Join(raceBin, "lbctl"), "--run-dir", agents[0].RunDir, "status", "--fleet"}
	out, _ := agents[0].Host.Try("", fleet...)
	contains(t, out, "name its CA with --http-config")
	l.Await("the fleet's status", func() error {
		_, err := agents[0].Host.Try("", append(fleet, "--http-config", l.WriteFile("client.yaml", "{"+client+"}"))...)
		return err
	})

	rules, _ := filepath.Abs(alertRules)
	l.Client.Start(nil, "prometheus", "--web.listen-address", "127.0.0.1:9090", "--storage.tsdb.path", filepath.Join(l.Dir, "tsdb"),
		"--config.file", l.WriteFile("prometheus.yaml", fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%s]
scrape_configs:
  - {job_name: routedlb, scheme: https, %s, static_configs: [{targets: ["192.168.11.2:9179", "192.168.12.2:9179"]}]}
`, rules, client)))
	awaitData := func(expression string) {
		t.Helper()
		l.Await(expression, func() error { _, err := query(l.Client, expression); return err })
	}
	awaitData("sum(routedlb_vip_advertised) == 2")
	backend.SetReady(false)
	awaitData(`ALERTS{alertname="RoutedlbVIPDown",vip="192.168.100.250"}`)
	backend.SetReady(true)
	router.AwaitNextHops(ingressVIP, lb1, lb2)
	l.Client.StartLoad(webURL)
	for _, expression := range dashboardQueries(t) {
		awaitData(expression)
	}
	// promtool's series are made up, so only this shows that the rules name real ones.
	for _, name := range regexp.MustCompile(`routedlb_\w+`).FindAllString(readFile(t, alertRules), -1) {
		if !strings.Contains(name, "kubernetes") {
			awaitData(name)
		}
	}
}

func TestBadWebConfigCostsOnlyThePort(t *testing.T) {
	r := newRig(t)
	a := r.agent(standard)
	a.Args = []string{"--web-config", r.WriteFile("web.yaml", "basic_auth_users: {scraper: plain}\n")}
	a.Start()
	r.router.AwaitNextHops(apiVIP, lb1)
	contains(t, a.Ctl("status").Stdout, "the metrics port does not answer: --web-config")
	secureWeb(t, r.Lab)
	a.Await("health", healthy)
	if status, _, err := r.Client.Get("https://192.168.11.2:9179/metrics"); status != 401 {
		t.Errorf("got %d, %v", status, err)
	}
}
