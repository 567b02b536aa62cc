//! Creating a group's exchange and queues, or taking them as they are.

use std::sync::Arc;

use amq_protocol::protocol::exchange;
use pillion_core::{BrokerError, Queue};

use crate::amqp::{ACCESS_REFUSED, Connection, NOT_FOUND};
use crate::layout::Layout;
use crate::shape::{Found, Shape, count, mismatch, option_behind};
use crate::{recreate, running};

/// Says how the exchange differs, if one exists that does.
pub async fn ensure_exchange(
    connection: &Arc<Connection>,
    wanted: &exchange::Declare,
) -> Result<Option<String>, BrokerError> {
    let Err(fault) = connection.channel()?.declare_exchange(wanted.clone()).await else { return Ok(None) };
    let name = wanted.exchange.as_str();
    if let Some((key, current)) = mismatch(&fault) {
        return Ok(Some(format!(
            "exchange {name:?} differs from the options, and is used as it is: {} is {}. Other apps may be bound \
             to it, so it is never recreated; a daprd with these options cannot use it",
            option_behind(key),
            current.unwrap_or("different"),
        )));
    }
    match fault.code {
        NOT_FOUND if wanted.passive => Err(BrokerError::rejected(format!(
            "exchange {name:?} does not exist, and exchangeDeclareMode is passive: create it first"
        ))),
        ACCESS_REFUSED if exchange_exists(connection, wanted).await? => Ok(None),
        _ => Err(fault.into()),
    }
}

async fn exchange_exists(connection: &Arc<Connection>, wanted: &exchange::Declare) -> Result<bool, BrokerError> {
    match connection.channel()?.declare_exchange(exchange::Declare { passive: true, ..wanted.clone() }).await {
        Err(fault) if fault.code == NOT_FOUND => Ok(false),
        looked => Ok(looked.map(|()| true)?),
    }
}

/// Returns the shape that the queue really has, and what the operator should know.
pub async fn provision(connection: &Arc<Connection>, layout: &Layout) -> Result<(Shape, Vec<String>), BrokerError> {
    let mut findings = Vec::from_iter(ensure_exchange(connection, &layout.exchange).await?);
    match ensure_dead_queue(connection, layout).await {
        Err(error) if !error.is_transient() => findings.push(cannot_park(layout, &error)),
        ensured => ensured?,
    }
    findings.extend(running::ensure_queue(connection, layout).await?);
    let found = ensure_queue(connection, layout).await?;
    findings.extend(describe(layout, &found));
    if !layout.declaring.passive_queue {
        let channel = connection.channel()?;
        for key in &layout.keys {
            channel.bind(&layout.queue, &layout.exchange.exchange, key).await?;
        }
    }
    Ok((found.shape, findings))
}

/// The findings of [`provision`], for objects that exist. It creates nothing.
pub async fn inspect(connection: &Arc<Connection>, layout: &Layout) -> Result<Vec<String>, BrokerError> {
    let mut findings = Vec::new();
    if layout.exchange.passive || exchange_exists(connection, &layout.exchange).await? {
        findings.extend(ensure_exchange(connection, &layout.exchange).await?);
    }
    if layout.declaring.passive_queue || count(connection, &layout.queue).await?.is_some() {
        findings.extend(describe(layout, &ensure_queue(connection, layout).await?));
    }
    findings.extend(running::inspect(connection, layout).await?);
    if let Some(messages) = recreate::messages_in_transit(connection, layout, Queue::Live).await? {
        findings.push(format!(
            "queue {:?} is being recreated, or that was interrupted; its messages ({messages}) wait in a side queue until \
             `pillion provision` runs or a sidecar subscribes",
            layout.queue.as_str(),
        ));
    }
    Ok(findings)
}

/// daprd gives up on an object that differs from its declaration, which is this layout. It creates nothing.
pub async fn obstacles_to_daprd(connection: &Arc<Connection>, layout: &Layout) -> Result<Vec<String>, BrokerError> {
    let mut obstacles = Vec::new();
    if exchange_exists(connection, &layout.exchange).await?
        && let Err(fault) = connection.channel()?.declare_exchange(layout.exchange.clone()).await
        && let Some((key, current)) = mismatch(&fault)
    {
        obstacles.push(format!(
            "daprd cannot use exchange {:?}, whose {} is {}; it is never recreated, so make the options agree with it",
            layout.exchange.exchange.as_str(),
            option_behind(key),
            current.unwrap_or("different"),
        ));
    }
    if count(connection, &layout.queue).await?.is_some() {
        let (name, differences) = (layout.queue.as_str(), ensure_queue(connection, layout).await?.differences);
        obstacles.extend(differences.iter().map(|difference| {
            format!(
                "daprd cannot use queue {name:?}, whose {difference}; stop its replicas and run \
                 `pillion provision --recreate --for daprd`"
            )
        }));
    }
    Ok(obstacles)
}

pub async fn ensure_queue(connection: &Arc<Connection>, layout: &Layout) -> Result<Found, BrokerError> {
    let absent = if layout.declaring.passive_queue {
        let name = layout.queue.as_str();
        BrokerError::rejected(format!(
            "queue {name:?} does not exist, and queueDeclareMode is passive: create it first"
        ))
    } else {
        match layout.shape.declare_or_adopt(connection, &layout.queue).await {
            Err(fault) if fault.code == ACCESS_REFUSED => fault.into(),
            found => return Ok(found?),
        }
    };
    count(connection, &layout.queue).await?.ok_or(absent)?;
    // There is no telling, so it is treated with the care that an auto-delete queue needs.
    Ok(Found {
        shape: Shape { auto_delete: !layout.shape.is_quorum(), ..layout.shape.clone() },
        differences: Vec::new(),
    })
}

pub async fn ensure_dead_queue(connection: &Arc<Connection>, layout: &Layout) -> Result<(), BrokerError> {
    let name = layout.name_of(Queue::Dead);
    layout.dead_shape(connection).ensure(connection, &name).await?;
    if layout.declaring.dead_letters {
        let exchange = layout.dead_exchange();
        ensure_exchange(connection, &exchange).await?;
        connection.channel()?.bind(&name, &exchange.exchange, &"".into()).await?;
    }
    Ok(())
}

fn describe(layout: &Layout, Found { shape, differences }: &Found) -> Option<String> {
    let remedy = match shape.auto_delete {
        true => {
            "It is deleted, with its messages, when its last consumer stops or reconnects. To convert it, run \
                 `pillion provision --recreate` first, and stop its consumers while that waits"
        }
        false => "To convert it with its messages, stop its consumers and run `pillion provision --recreate`",
    };
    let (name, list) = (layout.queue.as_str(), differences.join("; "));
    (!differences.is_empty())
        .then(|| format!("queue {name:?} differs from the options, and is used as it is: {list}. {remedy}"))
}

fn cannot_park(layout: &Layout, cause: &BrokerError) -> String {
    let name = layout.name_of(Queue::Dead);
    format!(
        "messages cannot be parked, and will stay in their queue, until queue {:?} can be made: {cause}",
        name.as_str()
    )
}
