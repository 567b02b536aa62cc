/* The kernel maps code 64 KiB at a time, so a function that runs makes its neighbours resident too. This moves code that
   many sidecars never run away from the code that all do, by the crate in each symbol. It changes nothing but addresses. */
SECTIONS {
  .text.drivers : {
    *(.text.*pillion_sqlite* .text.*rusqlite* .text.*pillion_memory* .text.*pillion_partitions*)
    *(.text.*pillion_rabbitmq* .text.*amq_protocol* .text.*p12_keystore* .text.*pkcs5* .text.*x509*)
    *(.text.*pillion_kafka* .text.*rdkafka*)
    *(.text.*pillion_jetstream* .text.*async_nats*)
    *(.text.*pillion_servicebus* .text.*pillion_eventhubs* .text.*pillion_azure* .text.*pillion_keyvault*)
    *(.text.*serde_amqp* .text.*fe2o3* .text.*roxmltree*)
    *(.text.*pillion_gcp* .text.*google_cloud* .text.*reqwest* .text.*pillion_kubernetes*)
  }
  .text.commands : {
    *(.text.*pillion_ops* .text.*pillion_scale* .text.*pillion_console* .text.*clap_complete*)
    *(.text.*pillion..commands* .text.*7pillion8commands* .text.*pillion..run* .text.*7pillion3run*)
  }
  .text.cel : { *(.text.*3cel* .text.*cel..* .text.*regex* .text.*aho_corasick* .text.*chrono*) }
  .text.tls : { *(.text.*rustls* .text.*webpki* .text.*4ring* .text.*ring_core_*) }
  .text.http2 : {
    *(.text.*2h2* .text.*h2..* .text.*hyper_util6client* .text.*hyper_util..client*)
    *(.text.*tonic* .text.*prost* .text.*pillion_proto* .text.*pillion_api4grpc* .text.*pillion_api..grpc*)
  }
} INSERT AFTER .text;
