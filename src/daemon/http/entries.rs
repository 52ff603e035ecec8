//! Routes that list and change live entries, which are written as lines of a list.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Extension, State};
use axum::http::{StatusCode, Uri};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::answer::{Answer, Refusal, json, off_thread};
use super::body::JsonBody;
use super::lines::{EntryEffect, LineReader};
use super::{Client, parameters};
use crate::daemon::Shared;
use crate::daemon::live::{OnDanger, Request};
use crate::engine::ListKind;
use crate::entry::Field;
use crate::live::{
    Change, Filter, Lists, LiveEntry, LiveError, PANEL_AUTHOR, Page, Timestamp, Undo, View,
};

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
struct ChangeRequest {
    #[serde(default)]
    add: Vec<String>,
    /// More entries to add, as the text of a list file.
    text: Option<String>,
    /// Whether to add the rest of `text` if some of its lines cannot be used.
    #[serde(default)]
    skip_unusable: bool,
    #[serde(default)]
    remove: Vec<String>,
    #[serde(rename = "as")]
    kind: Option<ListKind>,
    field: Option<Field>,
    recipient: Option<String>,
    #[serde(rename = "for", default, with = "humantime_serde")]
    lifetime: Option<Duration>,
    until: Option<Timestamp>,
    note: Option<String>,
    #[serde(default)]
    force: bool,
    #[serde(rename = "final", default)]
    is_final: bool,
}

impl ChangeRequest {
    fn into_request(self, by: String) -> Result<Request, Refusal> {
        if self.lifetime.is_some() && self.until.is_some() {
            return Err(Refusal::bad_request("give either `for` or `until`"));
        }
        let reader = LineReader::new(self.kind, self.field, self.recipient.as_deref())?;
        let mut add = Vec::new();
        for line in &self.add {
            add.extend(reader.line(line).map_err(LiveError::BadEntry)?);
        }
        if let Some(text) = &self.text {
            let lines = reader.text(text)?;
            if !self.skip_unusable {
                lines.unusable.refuse()?;
            }
            add.extend(lines.entries.into_iter().map(|(_, entry)| entry));
        }
        if add.is_empty() && self.remove.is_empty() {
            return Err(Refusal::bad_request(
                "name some entries in `add` or `remove`, or in `text`",
            ));
        }
        add.iter_mut().for_each(|entry| entry.expires = self.until.or(entry.expires));
        Ok(Request {
            change: Change { by, add, remove: self.remove },
            note: self.note,
            lifetime: self.lifetime,
            is_final: self.is_final,
            on_danger: if self.force { OnDanger::Force } else { OnDanger::Refuse },
        })
    }
}

pub async fn change(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<Client>,
    body: JsonBody,
) -> Answer {
    off_thread(move || {
        let request = body.parse::<ChangeRequest>()?.into_request(client.name())?;
        Ok(json(&shared.live.apply(request)?))
    })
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
    off_thread(move || Ok(json(&shared.live.apply(Request { change, ..Request::default() })?)))
        .await
}

#[derive(Serialize)]
struct EntryRow {
    #[serde(flatten)]
    entry: LiveEntry,
    #[serde(flatten)]
    effect: EntryEffect,
    /// Whether a control panel made the entry. Staff can remove such an entry, but not change it.
    panel: bool,
    /// Whether it is a learned entry under a live one, which a removal would take instead.
    outranked: bool,
}

pub async fn list(State(shared): State<Arc<Shared>>, uri: Uri) -> Answer {
    off_thread(move || {
        let [search, after, limit, list] =
            parameters::read(&uri, ["search", "after", "limit", "list"])?;
        let (text, after) =
            (search.text()?.unwrap_or_default().into(), after.text()?.map(Into::into));
        let status = shared.live.status();
        let (lists, total) = match list.text()?.as_deref() {
            None | Some("live") => (Lists::Live, status.entries),
            Some("learned") => (Lists::Learned, status.learned),
            Some("both") => (Lists::Both, status.entries + status.learned),
            Some(_) => return Err(list.refuse("write live, learned or both")),
        };
        let (filter, view) = (Filter { text, after, lists, recipient: None }, shared.live.view()?);
        let Page { entries, next } = view.page(&filter, limit.as_limit()?)?;
        let settings = shared.catalog.settings();
        let row = |entry: LiveEntry| {
            let effect = EntryEffect::of(&entry, &settings)?;
            let outranked = entry.is_learned && view.get(&entry.entry)?.is_some();
            Ok(EntryRow { effect, outranked, panel: entry.by.starts_with(PANEL_AUTHOR), entry })
        };
        let entries: Vec<_> = entries.into_iter().map(row).collect::<Result<_, LiveError>>()?;
        let matching = match (&filter.after, &next) {
            (None, None) => entries.len(),
            _ if filter.text.is_empty() => total,
            _ => count_entries(&view, filter)?,
        };
        Ok(json(&json!({ "entries": entries, "next": next, "total": total, "matching": matching })))
    })
    .await
}

/// Counts the matching entries a page at a time, so that a million entries are never in memory
/// together.
fn count_entries(view: &View, filter: Filter) -> Result<usize, LiveError> {
    let (mut filter, mut count) = (Filter { after: None, ..filter }, 0);
    loop {
        let Page { entries, next } = view.page(&filter, parameters::MAX_ROWS)?;
        count += entries.len();
        match next {
            Some(_) => filter.after = next,
            None => return Ok(count),
        }
    }
}

pub async fn history(State(shared): State<Arc<Shared>>, uri: Uri) -> Answer {
    off_thread(move || {
        let [search, offset, limit, total] =
            parameters::read(&uri, ["search", "offset", "limit", "total"])?;
        let (search, view) = (search.text()?.unwrap_or_default(), shared.live.view()?);
        let (offset, limit) = (offset.parse()?.unwrap_or(0), limit.as_limit()?);
        let mut events: Vec<_> = view.events(&search).skip(offset).take(limit + 1).collect();
        let next = (events.len() > limit).then(|| offset + limit);
        events.truncate(limit);
        let total = total.parse()?.unwrap_or(false).then(|| view.events(&search).count());
        Ok(json(&json!({ "events": events, "next": next, "total": total })))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UndoRequest {
    change: Option<String>,
    entry: Option<String>,
}

pub async fn undo(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<Client>,
    body: JsonBody,
) -> Answer {
    off_thread(move || {
        let what = match body.parse()? {
            UndoRequest { change: Some(id), entry: None } => Undo::Change(id),
            UndoRequest { change: None, entry: Some(entry) } => Undo::Entry(entry),
            _ => return Err(Refusal::bad_request("give either `change` or `entry`")),
        };
        Ok(json(&shared.live.undo(&what, &client.name())?))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ForgetRequest {
    address: String,
}

/// Forgets an address. It comes in the body, so that no proxy logs it.
pub async fn forget(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<Client>,
    body: JsonBody,
) -> Answer {
    off_thread(move || {
        Ok(json(&shared.live.forget(&body.parse::<ForgetRequest>()?.address, &client.name())?))
    })
    .await
}
