// Launches a command as a run, follows its logs across outages, and labels the run.
//
//	MLRUN_ADDRESS=127.0.0.1:50051 MLRUN_TOKEN=... go run . python train.py
package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/local"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	pb "mlrun-service/clients/go/gen/mlrun_api/v1"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("Give a command to run, such as: python train.py")
	}
	if err := launch(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func launch(ctx context.Context, command []string) error {
	conn, err := dial(os.Getenv("MLRUN_ADDRESS"))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+os.Getenv("MLRUN_TOKEN"))
	runs := pb.NewMachineLearningRunServiceClient(conn)

	run, err := create(ctx, runs, command)
	if err != nil {
		return fmt.Errorf("creating the run: %w", err)
	}
	log.Println("created", run.Name)
	if err := follow(ctx, pb.NewLogServiceClient(conn), run.Name); err != nil {
		return fmt.Errorf("following logs: %w", err)
	}
	// The run has finished since we read it, so this copy's etag is stale.
	if run, err = addLabel(ctx, runs, run, "client", "go"); err != nil {
		return fmt.Errorf("labelling the run: %w", err)
	}
	if run.RunPhase != pb.MachineLearningRun_COMPLETED {
		return fmt.Errorf("%s: %s", run.RunPhase, run.ErrorDetails)
	}
	log.Println(run.RunPhase)
	return nil
}

// dial uses TLS for grpcs://HOST:PORT, and otherwise talks only to this machine.
func dial(address string) (*grpc.ClientConn, error) {
	if address == "" {
		address = "127.0.0.1:50051"
	}
	security := local.NewCredentials()
	if strings.HasPrefix(address, "grpcs://") {
		security = credentials.NewTLS(&tls.Config{})
	}
	return grpc.Dial(strings.TrimPrefix(address, "grpcs://"), grpc.WithTransportCredentials(security))
}

// create retries under one request id, so a lost reply cannot launch the run twice.
func create(ctx context.Context, runs pb.MachineLearningRunServiceClient, command []string) (*pb.MachineLearningRun, error) {
	id := make([]byte, 16)
	if _, err := rand.Read(id); err != nil {
		return nil, err
	}
	request := &pb.CreateMachineLearningRunRequest{
		MachineLearningRun: &pb.MachineLearningRun{Spec: &pb.RunSpec{Command: command}},
		RequestId:          hex.EncodeToString(id),
	}
	for tries := 1; ; tries++ {
		run, err := runs.CreateMachineLearningRun(ctx, request)
		if status.Code(err) != codes.Unavailable || tries == 5 {
			return run, err
		}
		time.Sleep(time.Second)
	}
}

// follow prints each line once, and returns when the run has finished.
func follow(ctx context.Context, logs pb.LogServiceClient, run string) error {
	request := &pb.StreamLogsRequest{Run: run, Follow: true}
	for {
		err := printStream(ctx, logs, request)
		if status.Code(err) != codes.Unavailable {
			return err
		}
		log.Println("the stream broke; resuming")
		time.Sleep(time.Second)
	}
}

// printStream leaves in request the cursor from which to resume.
func printStream(ctx context.Context, logs pb.LogServiceClient, request *pb.StreamLogsRequest) error {
	stream, err := logs.StreamLogs(ctx, request)
	for err == nil {
		var message *pb.StreamLogsResponse
		if message, err = stream.Recv(); err != nil {
			break
		}
		if note := message.Gap + message.Notice; note != "" {
			log.Println(note)
		} else if !message.Partial {
			fmt.Print(message.Text)
		}
		if message.Cursor != "" {
			request.Cursor = message.Cursor
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// addLabel edits run and writes it under its etag. If the run changed meanwhile, it starts over.
func addLabel(ctx context.Context, runs pb.MachineLearningRunServiceClient, run *pb.MachineLearningRun, key, value string) (*pb.MachineLearningRun, error) {
	for {
		if run.Labels == nil {
			run.Labels = map[string]string{}
		}
		run.Labels[key] = value
		updated, err := runs.UpdateMachineLearningRun(ctx, &pb.UpdateMachineLearningRunRequest{
			MachineLearningRun: run,
			UpdateMask:         &fieldmaskpb.FieldMask{Paths: []string{"labels"}},
		})
		if status.Code(err) != codes.Aborted {
			return updated, err
		}
		log.Println("etag conflict; reading the run again")
		run, err = runs.GetMachineLearningRun(ctx, &pb.GetMachineLearningRunRequest{Name: run.Name})
		if err != nil {
			return nil, err
		}
	}
}
