//! Routes that tell how the daemon is doing.

use std::sync::Arc;

use axum::extract::{Extension, State};
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use serde_json::json;

use super::answer::{Answer, Refusal, json, off_thread, typed};
use super::{Client, parameters};
use crate::catalog::ListState;
use crate::daemon::metrics::{self, Span};
use crate::daemon::{Shared, doctor};
use crate::live::{LiveState, LiveStatus};

pub async fn health() -> &'static str {
    "ok\n"
}

/// Answers `/readyz`. No request is answered before the local lists are loaded, so only damage
/// and missing live entries make it fail.
pub async fn readiness(State(shared): State<Arc<Shared>>) -> Answer {
    off_thread(move || {
        let live = shared.live.status();
        if live.state != LiveState::Current {
            let cause = format!("the live entries are {}", live.state.name());
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause));
        }
        match shared.catalog.status().lists.iter().find(|list| list.state == ListState::Damaged) {
            None => Ok(["ready\n".into(), warnings(&live)].concat().into_response()),
            Some(list) => Err(Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the index of list {} is damaged", list.name),
            )),
        }
    })
    .await
}

/// A line for each problem that does not make the node unready. They need no token, so they hold
/// no details.
fn warnings(live: &LiveStatus) -> String {
    let fleet = live.fleet.as_ref();
    let all = [
        (live.repair.is_some(), "the live store was restored\n"),
        (live.write_error().is_some(), "the live store cannot be written\n"),
        (fleet.is_some_and(|it| !it.is_in_step()), "this node is out of step with its fleet\n"),
        (fleet.is_some_and(|it| it.may_evict), "the fleet's server may evict keys\n"),
    ];
    all.into_iter().filter_map(|(holds, line)| holds.then_some(line)).collect()
}

pub async fn metrics(State(shared): State<Arc<Shared>>) -> Answer {
    off_thread(move || Ok(typed(metrics::CONTENT_TYPE, metrics::expose(shared)))).await
}

pub async fn status(State(shared): State<Arc<Shared>>) -> Answer {
    off_thread(move || Ok(json(&shared.status()))).await
}

/// The checks of `bloomgate doctor` that concern the lists and the settings.
pub async fn doctor(State(shared): State<Arc<Shared>>) -> Answer {
    off_thread(move || {
        let (status, mut report) = (shared.status(), doctor::Report::default());
        doctor::check_daemon(&status, &mut report);
        doctor::check_lists(&status, &shared.catalog.settings(), &mut report);
        Ok(json(&report))
    })
    .await
}

/// Which token the request has brought.
pub async fn caller(Extension(client): Extension<Client>) -> Answer {
    Ok(json(&json!({ "token": client.caller.token_name() })))
}

pub async fn timeline(State(shared): State<Arc<Shared>>, uri: Uri) -> Answer {
    let [span] = parameters::read(&uri, ["span"])?;
    let named = Span::named(span.text()?.as_deref().unwrap_or("1h"));
    let span = named.ok_or_else(|| span.refuse("write 10m, 1h or 24h"))?;
    Ok(json(&shared.metrics.timeline.chart(span)))
}
