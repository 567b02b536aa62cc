import io.dapr.client.DaprClient;
import io.dapr.client.DaprClientBuilder;
import io.dapr.client.SubscriptionListener;
import io.dapr.client.domain.CloudEvent;
import io.dapr.utils.TypeRef;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import reactor.core.publisher.Mono;

/** The test app on Dapr's Java SDK, which without Spring subscribes only by a stream. ../README.md says what it does. */
public class App implements SubscriptionListener<App.Job> {
  public record Job(String name) {}

  private static final String PUBSUB = "pubsub";
  private static final String TOPIC = "jobs";

  private final DaprClient client = new DaprClientBuilder().build();
  private final Set<String> seen = ConcurrentHashMap.newKeySet();

  @Override
  public Mono<Status> onEvent(CloudEvent<Job> event) {
    String name = event.getData().name();
    System.out.println("started " + name + " attempt ?");
    if (seen.add(name) && name.equals("retry")) {
      return Mono.just(Status.RETRY);
    }
    if (name.equals("slow")) {
      while (!Files.exists(Path.of("go"))) {
        LockSupport.parkNanos(20_000_000);
      }
      client.publishEvent(PUBSUB, TOPIC, new Job("after-slow")).block();
    }
    if (name.equals("fan")) {
      client.publishEvent(PUBSUB, TOPIC, new Job("single")).block();
      List<Job> jobs = List.of(new Job("bulk-1"), new Job("bulk-2"));
      if (!client.publishEvents(PUBSUB, TOPIC, "application/json", jobs).block().getFailedEntries().isEmpty()) {
        throw new IllegalStateException("the bulk publish failed");
      }
    }
    System.out.println("finished " + name);
    return Mono.just(Status.SUCCESS);
  }

  @Override
  public void onError(RuntimeException error) {
    error.printStackTrace();
  }

  public static void main(String[] args) throws InterruptedException {
    new DaprClientBuilder()
        .buildPreviewClient()
        .subscribeToEvents(PUBSUB, TOPIC, new App(), TypeRef.get(Job.class))
        .awaitTermination();
  }
}
