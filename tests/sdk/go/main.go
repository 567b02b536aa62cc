// The test app on Dapr's Go SDK. ../README.md says what it does.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	dapr "github.com/dapr/go-sdk/client"
	"github.com/dapr/go-sdk/service/common"
	daprgrpc "github.com/dapr/go-sdk/service/grpc"
	daprhttp "github.com/dapr/go-sdk/service/http"
)

const pubsub, topic = "pubsub", "jobs"

type job struct {
	Name string `json:"name"`
}

var (
	client dapr.Client
	seen   sync.Map
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// The key's letter case differs between HTTP and gRPC.
func attempt(event *common.TopicEvent) string {
	for key, value := range event.Metadata {
		if strings.EqualFold(key, "pillion-attempt") {
			return value
		}
	}
	return "?"
}

func handle(ctx context.Context, event *common.TopicEvent) (retry bool, err error) {
	var it job
	must(event.Struct(&it))
	fmt.Println("started", it.Name, "attempt", attempt(event))
	_, again := seen.LoadOrStore(it.Name, true)
	switch {
	case it.Name == "retry" && !again:
		return true, errors.New("the job asked for this")
	case it.Name == "slow":
		for _, err := os.Stat("go"); err != nil; _, err = os.Stat("go") {
			time.Sleep(20 * time.Millisecond)
		}
		must(client.PublishEvent(ctx, pubsub, topic, job{"after-slow"}))
	case it.Name == "fan":
		must(client.PublishEvent(ctx, pubsub, topic, job{"single"}))
		must(client.PublishEvents(ctx, pubsub, topic, []any{job{"bulk-1"}, job{"bulk-2"}}).Error)
	}
	fmt.Println("finished", it.Name)
	return false, nil
}

func serve(service common.Service) {
	must(service.AddTopicEventHandler(&common.Subscription{PubsubName: pubsub, Topic: topic, Route: "/jobs"}, handle))
	must(service.Start())
}

func stream(ctx context.Context) {
	options := dapr.SubscriptionOptions{PubsubName: pubsub, Topic: topic}
	_, err := client.SubscribeWithHandler(ctx, options, func(event *common.TopicEvent) common.SubscriptionResponseStatus {
		if retry, _ := handle(ctx, event); retry {
			return common.SubscriptionResponseStatusRetry
		}
		return common.SubscriptionResponseStatusSuccess
	})
	must(err)
	<-ctx.Done()
}

func main() {
	var err error
	client, err = dapr.NewClient()
	must(err)
	address := "127.0.0.1:" + os.Getenv("APP_PORT")
	switch os.Args[1] {
	case "http":
		serve(daprhttp.NewService(address))
	case "grpc":
		service, err := daprgrpc.NewService(address)
		must(err)
		serve(service)
	case "stream":
		stream(context.Background())
	}
}
