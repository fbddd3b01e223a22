package bgp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"sync"
	"unsafe"

	api "github.com/osrg/gobgp/v3/api"
	"github.com/osrg/gobgp/v3/pkg/log"
	"github.com/osrg/gobgp/v3/pkg/server"
)

// engine is a GoBGP server for one neighbour. A shared server would end the
// graceful restart of all neighbours when the first one returns.
type engine struct {
	server *server.BgpServer
	// accepted is where GoBGP expects the connections that it accepted. Putting
	// the relay's there spares us a listener that any local user could reach.
	accepted chan *net.TCPConn
}

// idleEngines are kept for reuse, since a GoBGP server's goroutine never ends.
var idleEngines struct {
	sync.Mutex
	list []*engine
}

// goBGPGlobals is locked to start a server, which writes package variables of
// GoBGP, and read-locked for the calls that read them.
var goBGPGlobals sync.RWMutex

func takeEngine() (*engine, error) {
	idleEngines.Lock()
	defer idleEngines.Unlock()
	if last := len(idleEngines.list) - 1; last >= 0 {
		e := idleEngines.list[last]
		idleEngines.list = idleEngines.list[:last]
		return e, nil
	}
	e := &engine{accepted: make(chan *net.TCPConn)}
	e.server = server.NewBgpServer(server.LoggerOption(quietLog{}))
	field := reflect.ValueOf(e.server).Elem().FieldByName("acceptCh")
	if !field.IsValid() || field.Type() != reflect.TypeOf(e.accepted) {
		return nil, errors.New("this build's GoBGP has no acceptCh; build with the version in go.mod")
	}
	*(*chan *net.TCPConn)(unsafe.Pointer(field.UnsafeAddr())) = e.accepted
	go e.server.Serve()
	return e, nil
}

func startEngine(s settings) (*engine, error) {
	e, err := takeEngine()
	if err != nil {
		return nil, err
	}
	const noListener = -1
	global := &api.Global{Asn: s.asn, RouterId: s.routerID.String(), ListenPort: noListener}
	goBGPGlobals.Lock()
	err = e.server.StartBgp(context.Background(), &api.StartBgpRequest{Global: global})
	goBGPGlobals.Unlock()
	if err != nil {
		e.stop()
		return nil, fmt.Errorf("start BGP: %w", err)
	}
	return e, nil
}

func (e *engine) stop() {
	e.server.Stop()
	idleEngines.Lock()
	defer idleEngines.Unlock()
	idleEngines.list = append(idleEngines.list, e)
}

// quietLog drops GoBGP's log: the session logs each change once, with its cause.
type quietLog struct{}

func (quietLog) Panic(message string, fields log.Fields) {
	panic(fmt.Sprint("GoBGP: ", message, fields))
}
func (q quietLog) Fatal(message string, fields log.Fields) { q.Panic(message, fields) }
func (quietLog) Error(string, log.Fields)                  {}
func (quietLog) Warn(string, log.Fields)                   {}
func (quietLog) Info(string, log.Fields)                   {}
func (quietLog) Debug(string, log.Fields)                  {}
func (quietLog) SetLevel(log.LogLevel)                     {}
func (quietLog) GetLevel() log.LogLevel                    { return log.ErrorLevel }
