package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/routedlb/routedlb/agent/api"
	"github.com/routedlb/routedlb/internal/lab"
)

func TestDiffSaysWhatChangesAndWhatIsAtRisk(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	a.Await("both", backendsUp(0, 2))
	before := a.Status()
	for config, want := range map[string][]string{
		"# the same" + standard:                                  {"Nothing would change"},
		standard + "    balance: first\n":                        {"~ service web: balance", "HAProxy is reloaded", "No route or connection is at risk"},
		edit(t, standard, "11.11}", "11.13}"):                    {"+ backends of api: 192.168.11.13:7000", "- backends of api: 192.168.11.11:7000", "No route"},
		routed + apiService:                                      {"- service web", "- VIP 192.168.100.250", "192.168.100.250 is withdrawn"},
		edit(t, standard, "7000", "7001"):                        {"192.168.100.240 depends on backends that have not passed"},
		edit(t, standard, "6443", "6444"):                        {"192.168.100.240:6443 will refuse"},
		standard + "    allow_from: 10.0.0.0/8\n":                {"web will refuse clients"},
		standard + "    min_backends: 2\n":                       {"192.168.100.250 would be withdrawn: web: 1 of 1 backends up, needs 2"},
		edit(t, standard, "11.1\n", "11.1\n    password: k3y\n"): {"~ neighbor 192.168.11.1: password", "is replaced"},
	} {
		result := a.Ctl("diff", writeTemp(t, config))
		if contains(t, result.Stdout, want...); result.Code != 0 || strings.Contains(result.Stdout, "k3y") {
			t.Errorf("got %+v", result)
		}
	}
	r.rack.LB.Listen(":5000")
	path := writeTemp(t, edit(t, standard, "6443", "5000"))
	if result := a.Ctl("diff", path); result.Code != 1 || !strings.Contains(result.Stderr, path+":9:20: ") {
		t.Errorf("got %+v", result)
	}
	if after := a.Status(); after.HAProxy != before.HAProxy || !after.Healthy || readFile(t, a.ConfigPath) != standard {
		t.Errorf("diff changed something: %+v", after)
	}
}

func TestApplyStoresTheFileWithItsOwnerAndMode(t *testing.T) {
	r := newRig(t)
	a := r.serve(routed + apiService)
	if os.Chown(a.ConfigPath, 12, 34) != nil || os.Chmod(a.ConfigPath, 0o640) != nil {
		t.Fatal("cannot prepare the file")
	}
	if result := a.Ctl("apply", writeTemp(t, standard), "--watch", "200ms"); result.Code != 0 || readFile(t, a.ConfigPath) != standard {
		t.Fatalf("got %+v", result)
	}
	r.router.AwaitNextHops(ingressVIP, lb1)
	info, err := os.Stat(a.ConfigPath)
	if owner := info.Sys().(*syscall.Stat_t); err != nil || info.Mode() != 0o640 || owner.Uid != 12 || owner.Gid != 34 {
		t.Errorf("mode %s, owner %+v", info.Mode(), owner)
	}
}

func TestApplyRollsBack(t *testing.T) {
	r := newRig(t)
	// Long enough for the router to keep the routes while a wrong password is tried.
	good := edit(t, standard, "11.1\n", "11.1\n    graceful_restart: 1m\n")
	a := r.serve(good)
	end := r.steady(apiURL)
	fails := func(config, onDisk string, want ...string) {
		t.Helper()
		result := a.Ctl("apply", writeTemp(t, config))
		if contains(t, result.Stderr, want...); result.Code != 1 || readFile(t, a.ConfigPath) != onDisk {
			t.Errorf("got %+v, and the file holds:\n%s", result, readFile(t, a.ConfigPath))
		}
		a.Await("health", healthy)
	}
	fails("services: [", good, "not applied")
	fails(good+"    min_backends: 2\n", good, "would be withdrawn", "--force")
	fails("proof_timeout: 1s"+edit(t, good, "7000", "7001"), good, "too few", "rolled back")
	// What comes back is what was in force, not somebody's unfinished edit.
	a.WriteConfig("unfinished: [")
	fails(edit(t, good, "11.1\n", "11.1\n    password: wrong\n"), "unfinished: [", "did not stay advertised", "rolled back")
	end()
	r.reboot(a)
	r.router.AwaitNextHops(apiVIP, lb1)
}

func TestInterruptedApplyRollsBackPastAnotherReload(t *testing.T) {
	r := newRig(t)
	a := r.serve(routed + apiService)
	apply := r.rack.LB.Start(nil, filepath.Join(raceBin, "lbctl"), "--run-dir", a.RunDir, "apply", writeTemp(t, standard), "--watch", "1h")
	r.router.AwaitNextHops(ingressVIP, lb1)
	a.Ctl("reload")
	apply.Signal(syscall.SIGHUP)
	if code := apply.Wait(); code != 1 || readFile(t, a.ConfigPath) != routed+apiService || readFile(t, a.ConfigPath+".previous") != routed+apiService {
		t.Errorf("exit code %d: %s", code, apply.Output())
	}
	r.router.AwaitNextHops(ingressVIP)

	// A drain does not hide what the file would cost.
	a.Ctl("drain", "--notice", "0s")
	contains(t, a.Ctl("apply", writeTemp(t, routed+apiService+"    min_backends: 3\n")).Stderr, "would be withdrawn")
}

func TestFleetStatus(t *testing.T) {
	t.Parallel()
	l := lab.New(t, 11, 12, 13)
	l.StartRouter(lab.RouterOptions{Kind: lab.BIRD, Password: "change-me"})
	agents := startFleet(l, readFile(t, "../configs/three-racks.yaml"))
	fleet := func() (string, error) {
		return l.Racks[0].LB.Try("", filepath.Join(raceBin, "lbctl"), "--run-dir", agents[0].RunDir, "status", "--fleet")
	}
	out, err := fleet()
	if contains(t, strings.Join(strings.Fields(out), " "), "FLEET lb1 lb2 lb3", "192.168.100.240 advertised advertised advertised"); err != nil {
		t.Error(err)
	}
	agents[1].Ctl("drain", "--notice", "0s")
	l.Unplug(l.Racks[2].LB, l.Racks[2])
	out, err = fleet()
	if contains(t, strings.Join(strings.Fields(out), " "), "node healthy unhealthy unreachable", "192.168.100.240 advertised withdrawn -",
		"lb2: the node is drained", "lb3: no answer from 192.168.13.2:9179"); err == nil {
		t.Error("it exited 0")
	}
}

func TestWatchAndEventsFollowChangesAndRestarts(t *testing.T) {
	r := newRig(t)
	a := r.serve(standard)
	follow := func(args ...string) *lab.Process {
		return r.rack.LB.Start(nil, append([]string{filepath.Join(raceBin, "lbctl"), "--run-dir", a.RunDir}, args...)...)
	}
	watch, events := follow("status", "--watch"), follow("events", "-f")
	shows := func(p *lab.Process, text string) {
		t.Helper()
		r.Await(text, func() error { return expect(strings.Contains(p.Output(), text), "%s", p.Output()) })
	}
	shows(watch, "serving 2 of 2")
	shows(events, "BGP session established neighbor=192.168.11.1")
	a.Ctl("restart")
	r.w0.Stop()
	shows(watch, "serving 1 of 2")
	shows(events, "adopted the running HAProxy")
	shows(events, `reason="web: 0 of 1 backends up, needs 1 (connection refused on :7000)" vip=192.168.100.250`)
	first, _, _ := strings.Cut(a.Ctl("events", "-o", "json").Stdout, "\n")
	if got := decode(t, first); got["message"] != "starting" {
		t.Errorf("got %v", got)
	}
}

func TestExplainNamesPlantedFaultsFirst(t *testing.T) {
	t.Parallel()
	dropBGP := func(r *rig) {
		r.Router.Firewall("add table ip t; add chain ip t in { type filter hook input priority 0; tcp dport 179 drop; }")
	}
	for name, tc := range map[string]struct {
		config     string
		before     func(*rig)
		after      func(*rig, *lab.Agent)
		link, want string
	}{
		"wrong MD5 password":        {config: routed + "    password: x\n" + apiService, link: "neighbor", want: "MD5 password mismatch"},
		"wrong remote AS":           {config: routed + "    remote_as: 1\n" + apiService, link: "neighbor", want: "wrong AS"},
		"port 179 filtered":         {config: standard, before: dropBGP, link: "neighbor", want: "a firewall drops the port; `nstat"},
		"probe on the wrong port":   {config: edit(t, standard, "check inter", "check port 7009 inter"), link: "service api", want: "on :7009; nothing listens there"},
		"TLS probe on a plain port": {config: edit(t, standard, "check inter", "check-ssl verify none inter"), link: "service api", want: "remove check-ssl"},
		"one backend too few":       {config: routed + apiService + "    min_backends: 2\n", before: func(r *rig) { r.m1.Stop() }, link: "service api", want: "1 too few: 1 up (m0), 1 down (m1)"},
		"busy frontend port": {config: standard, link: "file", want: "port 5000 is in use", after: func(r *rig, a *lab.Agent) {
			r.rack.LB.Listen(":5000")
			a.WriteConfig(strings.Replace(standard, "6443", "5000", 1))
			a.Ctl("reload")
		}},
		"HAProxy frozen": {config: standard, link: "HAProxy", want: "is frozen", after: func(r *rig, a *lab.Agent) { signalPID(r.t, a.Status().HAProxy.PID, syscall.SIGSTOP) }},
		"node drained":   {config: standard, link: "drain", want: "lbctl undrain", after: func(_ *rig, a *lab.Agent) { a.Ctl("drain", "--notice", "0s") }},
		"file edited":    {config: standard, link: "file", want: "edited and not reloaded", after: func(_ *rig, a *lab.Agent) { a.WriteConfig(routed + apiService) }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			if tc.before != nil {
				tc.before(r)
			}
			a := r.rack.LB.NewAgent(releaseBin, tc.config).Start()
			if tc.after != nil {
				a.Await("health", func(s *api.Status) bool { return s.Healthy })
				tc.after(r, a)
			}
			r.Await("the fault's name", func() error {
				out := a.Ctl("explain", apiVIP.String()).Stdout
				lines := append(strings.Split(out, "\n"), "", "", "")
				return expect(strings.HasPrefix(lines[3], "FAILS  "+tc.link) && strings.Contains(lines[3], tc.want), "%s", out)
			})
		})
	}
}
