package plugin_test

import (
	"context"
	"log"
	"net"
	"os"

	"github.com/tierd/tierd/plugin"
)

// The broker has rsm.config.daemon.socket=/run/tierd/socket.
func ExampleServe() {
	l, err := net.Listen("unix", "/run/tierd/socket")
	if err != nil {
		log.Fatal(err)
	}
	log.Println(plugin.Serve(context.Background(), l, plugin.Options{Log: os.Stderr}))
}
