// Command karpenter is Karpenter, with a cloud provider whose instances are the testbed's machines.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/go-logr/zapr"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeoverlay"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/logging"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

// off is the address of a server that is not to be started.
const off = "0"

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "karpenter:", err)
		os.Exit(1)
	}
}

// run builds the manager itself, because Karpenter's operator listens on every address, and falls back on the user's
// own kubeconfig.
func run() error {
	flags := &options.FlagSet{FlagSet: flag.NewFlagSet("karpenter", flag.ContinueOnError)}
	kubeconfig := flags.String("kubeconfig", "", "The testbed's kubeconfig")
	port := flags.Uint("cloud-port", 0, "The loopback port of the testbed's cloud")
	toleration := flags.Duration("repair-toleration", 10*time.Minute, "How long a node may be not Ready")
	settings := &options.Options{}
	settings.AddFlags(flags)
	if err := settings.Parse(flags, os.Args[1:]...); err != nil {
		return err
	}
	if *kubeconfig == "" || *port == 0 {
		return errors.New("--kubeconfig and --cloud-port are required")
	}
	ctx := settings.ToContext(context.Background())
	logger := zapr.NewLogger(logging.NewLogger(ctx, "controller"))
	log.SetLogger(logger)
	klog.SetLogger(logger)
	ctx = log.IntoContext(ctx, logger)

	cloud := cloud{url: fmt.Sprintf("http://127.0.0.1:%d", *port)}
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return err
	}
	config.QPS, config.Burst = float32(settings.KubeClientQPS), settings.KubeClientBurst
	config.Wrap(cloud.announceWrites)
	mgr, err := manager.New(config, manager.Options{
		Logger:                 logging.IgnoreDebugEvents(logger),
		Metrics:                server.Options{BindAddress: off},
		HealthProbeBindAddress: off,
		PprofBindAddress:       off,
		BaseContext:            func() context.Context { return ctx },
	})
	if err != nil {
		return err
	}
	if err := addIndexes(ctx, mgr.GetFieldIndexer()); err != nil {
		return err
	}

	kube, now := mgr.GetClient(), clock.RealClock{}
	provider := &provider{cloud: cloud, toleration: *toleration}
	recorder := events.NewRecorder(mgr.GetEventRecorderFor("karpenter"))
	cluster := state.NewCluster(now, kube, provider)
	all := controllers.NewControllers(ctx, mgr, now, kube, recorder, provider, provider, cluster, nodeoverlay.NewInstanceTypeStore())
	for _, controller := range append(all, &interruptions{cloud: cloud, kube: kube}) {
		if err := controller.Register(ctx, mgr); err != nil {
			return err
		}
	}
	return mgr.Start(ctx)
}
