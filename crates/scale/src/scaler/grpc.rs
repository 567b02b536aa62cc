//! KEDA's `external` and `external-push` triggers.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::time::sleep_until;
use tonic::{Request, Response, Status};

use super::Scaler;
use super::question::Question;
use crate::protocol::external_scaler_server::ExternalScaler;
use crate::protocol::{Activity, Quantity, ReadingRequest, Readings, Subject, Targets};

const METRIC: &str = "pillion-backlog";

pub(super) struct Service(pub Arc<Scaler>);

impl Service {
    fn question(&self, subject: Subject) -> Result<Question, Status> {
        let keys = subject.trigger_metadata.into_iter().collect();
        Question::read(&keys, self.0.only.as_deref()).map_err(Status::invalid_argument)
    }

    async fn count(&self, question: &Question) -> Result<u64, Status> {
        self.0.gauges.read(question).await.value.map_err(Status::unavailable)
    }
}

fn quantity(value: u64) -> Vec<Quantity> {
    vec![Quantity { metric: METRIC.into(), whole: value.try_into().unwrap_or(i64::MAX), fractional: value as f64 }]
}

#[tonic::async_trait]
impl ExternalScaler for Service {
    /// It asks no broker: KEDA makes no autoscaler at all for a trigger that fails here.
    async fn get_metric_spec(&self, request: Request<Subject>) -> Result<Response<Targets>, Status> {
        Ok(Targets { targets: quantity(self.question(request.into_inner())?.per_replica.into()) }.into())
    }

    async fn get_metrics(&self, request: Request<ReadingRequest>) -> Result<Response<Readings>, Status> {
        let question = self.question(request.into_inner().subject.unwrap_or_default())?;
        Ok(Readings { readings: quantity(self.count(&question).await?) }.into())
    }

    async fn is_active(&self, request: Request<Subject>) -> Result<Response<Activity>, Status> {
        Ok(Activity { is_active: self.count(&self.question(request.into_inner())?).await? > 0 }.into())
    }

    type StreamIsActiveStream = BoxStream<'static, Result<Activity, Status>>;

    /// Sends each change. It outlasts a broker's outage, which polling reports: KEDA may wait a minute to reopen it.
    async fn stream_is_active(
        &self,
        request: Request<Subject>,
    ) -> Result<Response<Self::StreamIsActiveStream>, Status> {
        let question = self.question(request.into_inner())?;
        self.count(&question).await?;
        let changes = stream::unfold((self.0.clone(), question, None), |(scaler, question, sent)| async move {
            loop {
                let reading = scaler.gauges.read(&question).await;
                match reading.value.map(|count| count > 0) {
                    Ok(is_active) if sent != Some(is_active) => {
                        return Some((Ok(Activity { is_active }), (scaler, question, Some(is_active))));
                    }
                    _ => sleep_until(reading.good_until).await,
                }
            }
        });
        Ok(Response::new(changes.boxed()))
    }
}
