//! One recipient's entries, for control panels. They come as fields and never as lines, so that
//! nothing a mailbox's owner types can become a condition or an action. What staff have made for
//! the mailbox is neither shown nor replaced.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use serde::{Deserialize, Serialize};

use super::answer::{Answer, Refusal, json, off_thread};
use super::body::JsonBody;
use super::token::Caller;
use super::{Client, parameters};
use crate::action::{Action, Reply};
use crate::address::Key;
use crate::daemon::Shared;
use crate::entry::{Conditions, Effect, Entry, Field, Pattern, Syntax, Target};
use crate::list::parse_entry;
use crate::live::{LiveEntry, LiveError, PANEL_AUTHOR, Timestamp};

/// The mailbox or domain in the path.
pub struct Recipient(Key<'static>);

impl<S: Send + Sync> FromRequestParts<S> for Recipient {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        // Whoever adds `?sender=` to a DELETE means to remove less than everything.
        parameters::read(&parts.uri, [])?;
        let path = Path::<String>::from_request_parts(parts, state).await;
        let Path(text) = path.map_err(Refusal::bad_request)?;
        parse_recipient(&text).map(Self)
    }
}

pub fn parse_recipient(text: &str) -> Result<Key<'static>, Refusal> {
    let key = Conditions::parse_recipient(text.trim()).ok();
    // A login name without its domain would be taken for a domain, and never match.
    key.filter(|key| key.as_str().contains(['@', '.'])).map(Key::into_owned).ok_or_else(|| {
        Refusal::bad_request(format!("{text:?} is no recipient; name a mailbox or a domain"))
    })
}

/// The author of a change, whose name also marks the entries as a panel's. It takes `?user=`
/// out of the request, so it must come before the extractors that refuse parameters.
pub struct Author(String);

impl<S: Send + Sync> FromRequestParts<S> for Author {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let client: Client = *parts.extensions.get().expect("every request has one");
        let [user] = parameters::read(&parts.uri, ["user"])?;
        let mut name = match client.caller {
            Caller::Admin => format!("{PANEL_AUTHOR}with {}", client.name()),
            _ => client.name(),
        };
        name.extend(user.text()?.filter(|it| !it.is_empty()).map(|it| format!(" for {it}")));
        parts.uri = parts.uri.path().parse().map_err(Refusal::bad_request)?;
        Ok(Self(name))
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
    field: Option<Field>,
    /// What is matched: `sender` for that field, `value` for any.
    #[serde(skip_serializing_if = "Option::is_none")]
    sender: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    action: RuleAction,
    client: Option<String>,
    helo: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    verified: Option<String>,
    /// The SMTP code and text of `reject`.
    code: Option<u16>,
    reply: Option<String>,
    note: Option<String>,
    expires: Option<Timestamp>,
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

/// The field's text, or `None` if it is blank. Forms send a blank field as an empty text.
fn filled(field: &Option<String>) -> Option<&str> {
    field.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

/// Reads one value of a field, and refuses any list syntax around it.
fn target(field: Field, text: &str) -> anyhow::Result<Target<'static>> {
    let line = match (field, Target::parse_as(field, text)) {
        (Field::Sender, Ok(Target::Anyone)) => return Ok(Target::Anyone),
        (Field::Sender, _) => text.into(),
        (_, Ok(Target::Pattern(Pattern::Regex(_)))) => format!("{field}:{text}"),
        (_, Ok(target)) => return Ok(target.into_owned()),
        // A subject may begin with a slash or a quote.
        (_, Err(_)) if field.syntax() == Syntax::Text => {
            return Ok(Target::Pattern(Pattern::Text(text.to_owned().into())));
        }
        (_, Err(error)) => anyhow::bail!("{text:?}: {error}"),
    };
    // The reader of lists knows the dialects of regexes, and which lone words are slips.
    let entry = parse_entry(&line)?;
    anyhow::ensure!(
        entry.field == field,
        "{text:?} is no {field}; give it as `value`, without a prefix, and set `field` to {}",
        entry.field
    );
    let in_brackets = text.strip_suffix('>').and_then(|rest| rest.rsplit_once('<'));
    let is_alone = entry.target.to_string() == text
        || Target::parse_as(field, in_brackets.map_or(text, |it| it.1))
            .is_ok_and(|it| it == entry.target || matches!(it, Target::Pattern(Pattern::Regex(_))));
    anyhow::ensure!(
        is_alone && entry == Entry::new(field, entry.target.clone()),
        "{text:?}: write one address, domain or pattern, and nothing else; a field, conditions, an action and a note have keys of their own"
    );
    Ok(entry.target)
}

/// Writes a value so that [`target`] reads it back, without quotes where that is possible.
fn spelling(field: Field, own: &Target) -> String {
    match own {
        Target::Pattern(Pattern::Text(text))
            if target(field, text.trim()).is_ok_and(|it| it == *own) =>
        {
            text.to_string()
        }
        _ => own.to_string(),
    }
}

impl Rule {
    fn to_entry(&self, recipient: &Key) -> anyhow::Result<LiveEntry> {
        let conditions = Conditions {
            recipient: Some(recipient.borrowed()),
            client: filled(&self.client).map(Conditions::parse_client).transpose()?,
            helo: filled(&self.helo).map(Conditions::parse_helo).transpose()?,
            verified: filled(&self.verified).map(Conditions::parse_verified).transpose()?,
        };
        let field = self.field.unwrap_or_default();
        let target = match (filled(&self.sender), filled(&self.value)) {
            (Some(text), None) | (None, Some(text)) => target(field, text)?,
            _ => anyhow::bail!("fill in either `sender`, or `field` and `value`"),
        };
        let entry = Entry { conditions, effect: self.effect()?, ..Entry::new(field, target) };
        let note = filled(&self.note).unwrap_or_default().into();
        Ok(LiveEntry { note, expires: self.expires, ..LiveEntry::new(entry) })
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
        let Entry { field, target, conditions, effect, .. } = stored.parsed()?;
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
        let text = Some(spelling(field, &target));
        let (sender, value) = if field == Field::Sender { (text, None) } else { (None, text) };
        Ok(Self {
            field: Some(field),
            sender,
            value,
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
    off_thread(move || {
        let stored = shared.live.view()?.panel_entries(&recipient);
        Ok(json(&Rules { entries: stored.into_iter().map(Rule::of).collect::<Result<_, _>>()? }))
    })
    .await
}

pub async fn put(
    State(shared): State<Arc<Shared>>,
    Author(by): Author,
    Recipient(recipient): Recipient,
    body: JsonBody,
) -> Answer {
    off_thread(move || {
        let read = |(position, rule): (usize, &Rule)| {
            let refuse = |cause| Refusal::bad_request(format!("entries[{position}]: {cause}"));
            rule.to_entry(&recipient).map_err(refuse)
        };
        let Rules { entries } = body.parse()?;
        let entries = entries.iter().enumerate().map(read).collect::<Result<_, _>>()?;
        Ok(json(&shared.live.replace(&recipient, entries, &by)?))
    })
    .await
}

pub async fn delete(
    State(shared): State<Arc<Shared>>,
    Author(by): Author,
    Recipient(recipient): Recipient,
) -> Answer {
    off_thread(move || Ok(json(&shared.live.replace(&recipient, Vec::new(), &by)?))).await
}
