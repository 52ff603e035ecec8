//! Routes that search the stored hits.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, Uri, header};

use super::answer::{Answer, Refusal, json, off_thread, typed};
use super::parameters;
use crate::daemon::Shared;
use crate::history::{
    REPORT_PERIOD, Search, Time, UNUSED_PERIOD, UnusedQuery, parse_period, parse_since,
};

/// A search that takes longer ends its page early, and says where to go on.
const SEARCH_TIME: Duration = Duration::from_secs(2);
/// All entries before a page are held in memory.
const MAX_OFFSET: usize = 1_000_000;

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidInput => Self::bad_request(error),
            _ => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
        }
    }
}

pub async fn hits(State(shared): State<Arc<Shared>>, uri: Uri) -> Answer {
    off_thread(move || {
        let [text, since, after, limit, total] =
            parameters::read(&uri, ["search", "since", "after", "limit", "total"])?;
        let counts_all = total.parse()?.unwrap_or(false);
        Ok(json(&shared.hits(&Search {
            text: text.text()?.unwrap_or_default().into(),
            since: since.parse_with(parse_since)?.unwrap_or_default(),
            after: after.parse()?,
            limit: limit.as_limit()?,
            counts_all,
            time_limit: (!counts_all).then_some(SEARCH_TIME),
        })?))
    })
    .await
}

pub async fn report(State(shared): State<Arc<Shared>>, uri: Uri) -> Answer {
    off_thread(move || {
        let [since, format] = parameters::read(&uri, ["since", "format"])?;
        let period = since.parse_with(parse_period)?.unwrap_or(REPORT_PERIOD);
        let report = shared.history.archive()?.report(period)?;
        match format.text()?.as_deref().unwrap_or("json") {
            "json" => Ok(json(&report)),
            "text" => Ok(typed("text/plain; charset=utf-8", report.to_string())),
            "html" => {
                let mut page = typed("text/html; charset=utf-8", report.html().to_string());
                let policy =
                    HeaderValue::from_static("default-src 'none'; style-src 'unsafe-inline'");
                page.headers_mut().insert(header::CONTENT_SECURITY_POLICY, policy);
                Ok(page)
            }
            _ => Err(format.refuse("write json, text or html")),
        }
    })
    .await
}

pub async fn unused(State(shared): State<Arc<Shared>>, uri: Uri) -> Answer {
    off_thread(move || {
        let [since, list, offset, limit] =
            parameters::read(&uri, ["since", "list", "offset", "limit"])?;
        let query = UnusedQuery {
            since: since.parse_with(parse_since)?.unwrap_or(Time::now().minus(UNUSED_PERIOD)),
            lists: list.text()?.into_iter().map(Into::into).collect(),
            offset: offset.parse()?.unwrap_or(0),
            limit: limit.as_limit()?,
        };
        if query.offset > MAX_OFFSET {
            return Err(offset.refuse(format!("past {MAX_OFFSET}, use `bloomgate unused`")));
        }
        Ok(json(&shared.unused(&query)?))
    })
    .await
}
