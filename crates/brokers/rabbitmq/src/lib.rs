//! The RabbitMQ driver.
