//! Learning from the mail in a request's body.

use std::io;
use std::sync::Arc;

use axum::extract::{Extension, Request, State};
use bytesize::ByteSize;

use super::answer::{Answer, Refusal, json, off_thread};
use super::body::read_body;
use super::token::Caller;
use super::{Client, parameters};
use crate::address::KeyKind;
use crate::daemon::Shared;
use crate::entry::Conditions;
use crate::learn::{Choice, Class, Lesson, Outcome, Report};
use crate::mail::for_each_message;

const MAX_BODY: ByteSize = ByteSize::mib(64);

#[derive(serde::Serialize)]
struct WithText {
    #[serde(flatten)]
    outcome: Outcome,
    /// What `bloomgate learn` prints.
    text: String,
}

pub async fn learn(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<Client>,
    request: Request,
) -> Answer {
    let [class, recipient] = parameters::read(request.uri(), ["as", "recipient"])?;
    let class = match class.text()?.as_deref() {
        Some("spam") => Class::Spam,
        Some("ham") => Class::Ham,
        _ => return Err(class.refuse("write as=spam or as=ham")),
    };
    let text = recipient.text()?.map(String::from);
    let key = text.as_deref().map(Conditions::parse_recipient).transpose();
    if key.map_err(|error| recipient.refuse(error))?.is_none_or(|it| it.kind() != KeyKind::Mailbox)
    {
        client.caller.require(Caller::Admin, "learning for more than one mailbox")?;
    }
    let body = read_body(request.into_body(), MAX_BODY).await?;
    off_thread(move || {
        let (mut reports, settings) = (Vec::new(), shared.catalog.settings());
        let visit = |number: Option<u64>, raw: Vec<u8>| {
            let place = number
                .map_or("an uploaded mail".into(), |it| format!("mail {it} of an uploaded mbox"));
            let choice = if number.is_some() { Choice::Bulk } else { Choice::Single };
            reports.extend(Report::read(&raw, &place, class, choice, &settings.site));
            io::Result::Ok(())
        };
        for_each_message(&body[..], visit).map_err(Refusal::bad_request)?;
        if reports.is_empty() {
            return Err(Refusal::bad_request(format!("the body {}", Report::NO_MAIL)));
        }
        let lesson = Lesson { class, recipient: text, by: client.name(), reports };
        let outcome = shared.live.learn(&lesson)?;
        // What was spared would tell a mailbox's owner whom the site corresponds with.
        Ok(match client.caller {
            Caller::Admin => json(&WithText { text: outcome.to_string(), outcome }),
            _ => json(&serde_json::json!({"as": class, "messages": outcome.messages})),
        })
    })
    .await
}
