// This program moves one thread onto an exclusive CPU. The rest of it, with the garbage
// collector's workers, stays in the jail.
package main

//go:generate protoc -I ../../isolcpuset/rpc --go_out=. --go-grpc_out=. --go_opt=Mdaemon.proto=./;main --go-grpc_opt=Mdaemon.proto=./;main daemon.proto

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/local"
)

const socket = "unix:///run/isolcpuset/daemon.sock"

func main() {
	cpus := flag.Uint("cpus", 1, "how many CPUs to take; in a pod, 0")
	flag.Parse()
	log.SetFlags(0)
	if err := run(uint32(*cpus)); err != nil {
		log.Fatal(err)
	}
}

func run(cpus uint32) error {
	connection, err := grpc.Dial(socket,
		grpc.WithTransportCredentials(local.NewCredentials()), grpc.WithAuthority("localhost"))
	if err != nil {
		return err
	}
	defer connection.Close()
	daemon := NewDaemonClient(connection)

	// A join can wait for a pod's grant, and then for the kernel to migrate memory.
	ctx, cancel := context.WithTimeout(context.Background(), 6*time.Minute)
	defer cancel()

	// The daemon moves threads, so this goroutine must keep its own.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread := []uint32{uint32(syscall.Gettid())}

	grant, err := daemon.Join(ctx, &JoinRequest{Cpus: cpus, Threads: thread, WaitSeconds: 60})
	if err != nil {
		return fmt.Errorf("cannot join: %w", err)
	}
	for _, warning := range grant.Warnings {
		log.Print("warning: ", warning)
	}
	fmt.Println("joined", grant.Cpus)
	fmt.Println("working on", allowedCPUs()) // your own loop goes here

	if _, err := daemon.Leave(context.Background(), &LeaveRequest{Threads: thread}); err != nil {
		return fmt.Errorf("cannot leave: %w", err)
	}
	fmt.Println("back on", allowedCPUs())
	return nil
}

// allowedCPUs asks the kernel where this thread may run.
func allowedCPUs() string {
	status, err := os.ReadFile("/proc/thread-self/status")
	if err != nil {
		log.Fatal(err)
	}
	return string(regexp.MustCompile(`Cpus_allowed_list:\s*(\S+)`).FindSubmatch(status)[1])
}
