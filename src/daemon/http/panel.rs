//! One recipient's entries, for control panels. They come as fields and never as lines, so that
//! nothing a mailbox's owner types can become a condition or an action.

use std::sync::Arc;

use axum::extract::{Extension, FromRequestParts, Path, State};
use axum::http::request::Parts;
use serde::{Deserialize, Serialize};

use super::answer::{Answer, Refusal, aside, json};
use super::body::JsonBody;
use super::{Client, parameters};
use crate::action::{Action, Reply};
use crate::address::Key;
use crate::daemon::Shared;
use crate::entry::{Conditions, Effect, Entry, Target};
use crate::list::parse_entry;
use crate::live::{LiveEntry, LiveError, Moment};

/// The mailbox or domain in the path.
pub struct Recipient(Key<'static>);

impl<S: Send + Sync> FromRequestParts<S> for Recipient {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        // Whoever adds `?sender=` to a DELETE means to remove less than everything.
        parameters::read(&parts.uri, [])?;
        let path = Path::<String>::from_request_parts(parts, state).await;
        let Path(text) = path.map_err(Refusal::bad_request)?;
        let key = Conditions::parse_recipient(text.trim()).ok();
        // A login name without its domain would be taken for a domain, and never match.
        let key = key.filter(|key| key.as_str().contains(['@', '.'])).ok_or_else(|| {
            Refusal::bad_request(format!("{text:?} is no recipient; name a mailbox or a domain"))
        })?;
        Ok(Self(key.into_owned()))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rules {
    entries: Vec<Rule>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    sender: String,
    action: RuleAction,
    client: Option<String>,
    helo: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    verified: Option<String>,
    /// The SMTP code and text of `reject`.
    code: Option<u16>,
    reply: Option<String>,
    note: Option<String>,
    expires: Option<Moment>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RuleAction {
    Block,
    Allow,
    Reject,
    Tag,
    Log,
    Dunno,
}

/// Forms send a field that was left blank as an empty text.
fn filled(field: &Option<String>) -> Option<&str> {
    field.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

impl Rule {
    fn to_entry(&self, recipient: &Key) -> anyhow::Result<LiveEntry> {
        let conditions = Conditions {
            recipient: Some(recipient.borrowed()),
            client: filled(&self.client).map(Conditions::parse_client).transpose()?,
            helo: filled(&self.helo).map(Conditions::parse_helo).transpose()?,
            verified: filled(&self.verified).map(Conditions::parse_verified).transpose()?,
        };
        let entry = Entry { conditions, effect: self.effect()?, ..Entry::listed(self.target()?) };
        let note = filled(&self.note).unwrap_or_default().into();
        Ok(LiveEntry { note, expires: self.expires, ..LiveEntry::new(entry) })
    }

    fn target(&self) -> anyhow::Result<Target<'static>> {
        let entry = match self.sender.trim() {
            "*" => return Ok(Target::Anyone),
            sender => parse_entry(sender)?,
        };
        anyhow::ensure!(
            entry.conditions.is_empty() && entry.effect == Effect::Listed,
            "{:?}: a sender has no conditions or action; they have fields of their own",
            self.sender
        );
        Ok(entry.target)
    }

    fn effect(&self) -> anyhow::Result<Effect<'_>> {
        let reply = Reply { code: self.code, text: filled(&self.reply).unwrap_or_default().into() };
        let is_refusal = |code| self.action == RuleAction::Reject && (500..600).contains(&code);
        anyhow::ensure!(self.code.is_none_or(is_refusal), "a code is 5xx, and goes with reject");
        anyhow::ensure!(!reply.text.contains(char::is_control), "a reply is one line of text");
        Ok(match (self.action, &*reply.text) {
            (RuleAction::Reject, _) => Effect::Access(Action::Reject, reply),
            (RuleAction::Tag, _) => Effect::Access(Action::Tag, reply),
            (RuleAction::Log, _) => Effect::Access(Action::Log, reply),
            (RuleAction::Block, "") => Effect::Block,
            (RuleAction::Allow, "") => Effect::Allow,
            (RuleAction::Dunno, "") => Effect::Stop,
            _ => anyhow::bail!("a reply goes with reject, tag or log"),
        })
    }

    fn of(stored: LiveEntry) -> Result<Self, LiveError> {
        let Entry { target, conditions, effect, .. } = stored.parsed()?;
        let (action, reply) = match effect {
            Effect::Listed | Effect::Block => (RuleAction::Block, Reply::default()),
            Effect::Allow => (RuleAction::Allow, Reply::default()),
            Effect::Stop => (RuleAction::Dunno, Reply::default()),
            Effect::Access(Action::Tag, reply) => (RuleAction::Tag, reply),
            Effect::Access(Action::Log, reply) => (RuleAction::Log, reply),
            // The store takes no other action for one recipient.
            Effect::Access(_, reply) => (RuleAction::Reject, reply),
        };
        let unless_empty = |text: String| (!text.is_empty()).then_some(text);
        Ok(Self {
            sender: target.to_string(),
            action,
            client: conditions.client.map(|network| network.to_string()),
            helo: conditions.helo.map(|name| name.to_string()),
            verified: conditions.verified.map(|how| how.name().into()),
            code: reply.code,
            reply: unless_empty(reply.text.into()),
            note: unless_empty(stored.note),
            expires: stored.expires,
        })
    }
}

pub async fn get(State(shared): State<Arc<Shared>>, Recipient(recipient): Recipient) -> Answer {
    aside(move || {
        let stored = shared.live.view()?.of_recipient(&recipient)?;
        Ok(json(&Rules { entries: stored.into_iter().map(Rule::of).collect::<Result<_, _>>()? }))
    })
    .await
}

pub async fn put(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<Client>,
    Recipient(recipient): Recipient,
    body: JsonBody,
) -> Answer {
    aside(move || {
        let read = |(position, rule): (usize, &Rule)| {
            let refuse = |cause| Refusal::bad_request(format!("entries[{position}]: {cause}"));
            rule.to_entry(&recipient).map_err(refuse)
        };
        let Rules { entries } = body.parse()?;
        let entries = entries.iter().enumerate().map(read).collect::<Result<_, _>>()?;
        Ok(json(&shared.live.replace(&recipient, entries, &client.name())?))
    })
    .await
}

pub async fn delete(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<Client>,
    Recipient(recipient): Recipient,
) -> Answer {
    aside(move || Ok(json(&shared.live.replace(&recipient, Vec::new(), &client.name())?))).await
}
