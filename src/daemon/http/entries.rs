//! Live entries, written as lines of a list.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Extension, State};
use axum::http::{StatusCode, Uri};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::answer::{Answer, Refusal, aside, json};
use super::body::JsonBody;
use super::{Client, parameters};
use crate::daemon::Shared;
use crate::daemon::live::{OnDanger, Request, entry_as};
use crate::engine::ListKind;
use crate::entry::Effect;
use crate::list::parse_entries;
use crate::live::{Change, Filter, Lists, LiveEntry, LiveError, Page, Undo};

impl From<LiveError> for Refusal {
    fn from(error: LiveError) -> Self {
        use LiveError::*;
        let status = match error {
            BadEntry(_) | TooMany { .. } | Patterns(_) => StatusCode::BAD_REQUEST,
            Dangerous(dangers) => {
                let advice = "write a narrower entry, or set `force` if that is meant";
                let message = format!("nothing was changed: {dangers}; {advice}");
                return Self::new(StatusCode::CONFLICT, message);
            }
            CannotUndo(_) => StatusCode::CONFLICT,
            Quota { .. } => StatusCode::UNPROCESSABLE_ENTITY,
            DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            Busy | FleetUnreachable(_) | Unconfirmed(_) | Unreadable(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Format(_) | Store(_) | PartlyForgotten(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wish {
    #[serde(default)]
    add: Vec<String>,
    #[serde(default)]
    remove: Vec<String>,
    #[serde(rename = "as")]
    kind: Option<ListKind>,
    #[serde(rename = "for", default, with = "humantime_serde")]
    lifetime: Option<Duration>,
    note: Option<String>,
    #[serde(default)]
    force: bool,
    #[serde(rename = "final", default)]
    is_final: bool,
}

impl Wish {
    fn into_request(self, by: String) -> Result<Request, Refusal> {
        if self.add.is_empty() && self.remove.is_empty() {
            return Err(Refusal::bad_request("name some entries in `add` or `remove`"));
        }
        let mut add = Vec::new();
        for line in &self.add {
            for entry in parse_entries(line).map_err(LiveError::BadEntry)? {
                add.push(entry_as(entry, self.kind)?);
            }
        }
        let change = Change { by, add, remove: self.remove };
        let on_danger = if self.force { OnDanger::Force } else { OnDanger::Refuse };
        Ok(Request {
            change,
            note: self.note,
            lifetime: self.lifetime,
            is_final: self.is_final,
            on_danger,
        })
    }
}

pub async fn change(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<Client>,
    body: JsonBody,
) -> Answer {
    aside(move || Ok(json(&shared.live.apply(body.parse::<Wish>()?.into_request(client.name())?)?)))
        .await
}

pub async fn remove(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<Client>,
    uri: Uri,
) -> Answer {
    let [entry] = parameters::read(&uri, ["entry"])?;
    let remove =
        vec![entry.text()?.ok_or_else(|| entry.refuse("name the entry to remove"))?.into()];
    let change = Change { by: client.name(), add: Vec::new(), remove };
    aside(move || Ok(json(&shared.live.apply(Request { change, ..Request::default() })?))).await
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    entry: LiveEntry,
    /// Nothing for a `DUNNO` line.
    #[serde(rename = "as")]
    kind: Option<ListKind>,
}

impl Listed {
    fn new(entry: LiveEntry) -> Result<Self, LiveError> {
        let kind = match entry.parsed()?.effect {
            Effect::Allow => Some(ListKind::Allow),
            Effect::Stop => None,
            Effect::Listed | Effect::Block | Effect::Access(..) => Some(ListKind::Block),
        };
        Ok(Self { entry, kind })
    }
}

pub async fn list(State(shared): State<Arc<Shared>>, uri: Uri) -> Answer {
    aside(move || {
        let [search, after, limit] = parameters::read(&uri, ["search", "after", "limit"])?;
        let (text, after) =
            (search.text()?.unwrap_or_default().into(), after.text()?.map(Into::into));
        let filter = Filter { recipient: None, text, after, lists: Lists::Both };
        let Page { entries, next } = shared.live.view()?.page(&filter, limit.as_limit()?)?;
        let entries: Vec<_> = entries.into_iter().map(Listed::new).collect::<Result<_, _>>()?;
        Ok(json(
            &json!({ "entries": entries, "next": next, "total": shared.live.status().entries }),
        ))
    })
    .await
}

pub async fn history(State(shared): State<Arc<Shared>>, uri: Uri) -> Answer {
    aside(move || {
        let [search, limit] = parameters::read(&uri, ["search", "limit"])?;
        let search = search.text()?.unwrap_or_default();
        Ok(json(&json!({ "events": shared.live.view()?.history(&search, limit.as_limit()?) })))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UndoWish {
    change: Option<String>,
    entry: Option<String>,
}

pub async fn undo(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<Client>,
    body: JsonBody,
) -> Answer {
    aside(move || {
        let what = match body.parse()? {
            UndoWish { change: Some(id), entry: None } => Undo::Change(id),
            UndoWish { change: None, entry: Some(entry) } => Undo::Entry(entry),
            _ => return Err(Refusal::bad_request("give either `change` or `entry`")),
        };
        Ok(json(&shared.live.undo(&what, &client.name())?))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ForgetWish {
    address: String,
}

/// The address is in the body, so that no proxy logs it.
pub async fn forget(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<Client>,
    body: JsonBody,
) -> Answer {
    aside(move || {
        Ok(json(&shared.live.forget(&body.parse::<ForgetWish>()?.address, &client.name())?))
    })
    .await
}
