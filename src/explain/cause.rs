//! The reasons for a verdict, each with the next step for whoever wants it changed.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::suggestion::shell_word;
use crate::action::Action;
use crate::address::{Address, Key, KeyKind};
use crate::engine::{List, ListKind, ListRules, ListSet, Reason, Role, Step};
use crate::entry::{Conditions, Effect, Entry, Field, Reach, Target};
use crate::list::parse_entry;
use crate::live::{FINAL_SOURCE, LEARNED_LIST, LIVE_LIST, MemTable, is_stored_list};
use crate::mail::Mail;
use crate::verdict::{Citation, Decision, Exemption, Finding, Hit, Outcome, Verdict};

/// One reason for a verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    /// What happens to which value, and by which entry.
    pub text: String,
    /// What to do about it, or `None` if a suggested entry is all that it takes.
    pub next_step: Option<String>,
    /// The changes of live entries that take that step, of which any one will do.
    pub fixes: Vec<Fix>,
    /// An allow matches, and no block does.
    pub is_allow: bool,
}

/// A change of the live entries that would alter the verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fix {
    pub kind: FixKind,
    /// The entry to add or remove, as a line of a list.
    pub entry: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FixKind {
    Remove,
    Allow,
    FinalAllow,
}

/// Prints the command that makes the change.
impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let command = match self.kind {
            FixKind::Remove => "remove",
            FixKind::Allow => "add --as allow",
            FixKind::FinalAllow => "add --as allow --final",
        };
        write!(f, "bloomgate {command} {}", shell_word(&self.entry))
    }
}

/// A mail, and the lists that have judged it.
pub(super) struct JudgedMail<'a> {
    pub lists: &'a ListSet,
    pub mail: &'a Mail<'a>,
    pub recipient: Option<&'a Address<'a>>,
    /// The rules of the list of live entries.
    pub live: &'a ListRules,
}

impl JudgedMail<'_> {
    /// The reasons for the verdict, the deciding one first. There are none if no entry matches.
    pub fn causes(&self, decision: &Decision, steps: &[Step]) -> Vec<Cause> {
        match decision.verdict() {
            Verdict::Unknown(cause) => {
                let next_step = Some("run `bloomgate doctor`".into());
                vec![Cause { text: cause.into(), next_step, fixes: Vec::new(), is_allow: false }]
            }
            Verdict::Block(hit) => {
                let others =
                    decision.findings.iter().filter(|it| it.outcome == Outcome::Outweighed);
                let hits = [hit].into_iter().chain(others.map(|it| &it.hit));
                let mut seen = HashSet::new();
                let hits = hits.filter(|hit| {
                    seen.insert((hit.key, hit.value.trim_matches(['<', '>']).to_owned()))
                });
                hits.map(|hit| self.cause_of_block(hit)).collect()
            }
            Verdict::Pass => {
                let cancelled = decision.findings.iter().map(|it| self.cause_of_pass(it));
                let causes: Vec<_> = cancelled.chain(self.blocks_set_aside(steps)).collect();
                if causes.is_empty() { Vec::from_iter(first_allow(steps)) } else { causes }
            }
        }
    }

    fn rules_of(&self, citation: &Citation) -> Option<&ListRules> {
        self.lists.lists().iter().map(List::rules).find(|rules| rules.name == citation.list)
    }

    fn is_final(&self, citation: &Citation) -> bool {
        self.rules_of(citation).is_some_and(|rules| rules.is_final)
            || citation.source.ends_with(FINAL_SOURCE)
    }

    fn cause_of_block(&self, hit: &Hit) -> Cause {
        let part = hit.matched.as_ref().map(|part| format!(", at {part:?}")).unwrap_or_default();
        let (citation, is_final) = (&hit.citation, self.is_final(&hit.citation));
        let allow = self.outranking_allow(hit, is_final);
        let goal = match hit.action {
            Action::Tag => "to deliver it without the tag",
            _ => "to let it through",
        };
        let other_way = match &allow {
            _ if &*citation.list == LEARNED_LIST => {
                ", or learn the mail as good, so that it is not learned again"
            }
            Some(_) if is_final => ", or add a final allow, since that entry is final",
            Some(_) if hit.is_for_recipient => {
                ", or allow it for this recipient, since a recipient's own entry outranks a general allow"
            }
            Some(_) => ", or allow the address with its tag",
            None => "",
        };
        Cause {
            text: format!("{} matches {citation}{part}", hit.fact()),
            next_step: Some(format!("{goal}, remove {}{other_way}", in_words(citation))),
            fixes: removal(citation).into_iter().chain(allow).collect(),
            is_allow: false,
        }
    }

    /// For a block that a plain allow of the value would not outrank, finds an allow that does.
    /// Returns `None` unless the engine confirms that it works.
    fn outranking_allow(&self, hit: &Hit, is_final: bool) -> Option<Fix> {
        let blocked = parse_entry(&hit.citation.entry).ok()?;
        let sender = Address::parse(hit.unwrapped.as_ref().unwrap_or(&hit.value));
        let mailbox = Key::parse(sender.parsed()).ok();
        let mailbox =
            mailbox.filter(|key| hit.field == Field::Sender && key.kind() == KeyKind::Mailbox);
        let names_tag = matches!(&blocked.target, Target::Key(key, _) if Some(key) == mailbox.as_ref())
            && sender.mailboxes().len() > 1;
        if !(is_final || hit.is_for_recipient || names_tag) {
            return None;
        }
        // The entry may name a whole domain of recipients, and the allow is for this one alone.
        let own = self.recipient.and_then(|it| Conditions::parse_recipient(it.parsed()).ok());
        let recipient = own.or(blocked.conditions.recipient).filter(|_| hit.is_for_recipient);
        let target = mailbox.map_or(blocked.target, |key| Target::Key(key, Reach::Both));
        let conditions = Conditions { recipient, ..Conditions::default() };
        let entry = Entry { conditions, ..Entry::new(hit.field, target) };

        let table = MemTable::of([Entry { effect: Effect::Allow, ..entry.clone() }]);
        let rules = ListRules { is_final, ..self.live.clone() };
        let lists = self.lists.with([List::new(rules, Arc::new(table), None).ok()?]);
        let still_stands = |it: &Finding| {
            it.hit == *hit && matches!(it.outcome, Outcome::Applied | Outcome::Outweighed)
        };
        let decision = lists.decide_waiting(self.mail, self.recipient);
        let kind = if is_final { FixKind::FinalAllow } else { FixKind::Allow };
        (!decision.findings.iter().any(still_stands))
            .then(|| Fix { kind, entry: entry.to_string() })
    }

    fn cause_of_pass(&self, Finding { hit, outcome }: &Finding) -> Cause {
        let (value, citation) = (hit.fact(), &hit.citation);
        let mut fixes = Vec::new();
        let text = match outcome {
            Outcome::Allowed(_) => format!("{value} is listed, but {outcome}"),
            Outcome::Stopped(_) => format!("{value} is listed, but the {outcome}"),
            _ => format!("{value} is listed, but {outcome}; it matches {citation}"),
        };
        let in_settings = |change: &str| format!("{change}, then run `bloomgate reload`");
        let step = match outcome {
            Outcome::Allowed(by) | Outcome::Stopped(by) => {
                fixes.extend(removal(by));
                let (entry, field) = (in_words(by), hit.field);
                format!("remove or narrow {entry}, or block the {field} with a more specific entry")
            }
            Outcome::Exempt(Exemption::Authenticated) => {
                in_settings("set authenticated = false under [exempt]")
            }
            Outcome::Exempt(Exemption::Network) => {
                in_settings("take that network out of `networks` under [exempt]")
            }
            Outcome::Exempt(Exemption::Recipient) => {
                in_settings("take the recipient out of `recipients` under [exempt]")
            }
            Outcome::DryRun if self.lists.site().dry_run => {
                in_settings("remove `dry_run` from the settings")
            }
            Outcome::DryRun if &*citation.list == LEARNED_LIST => {
                in_settings("set action = \"tag\" under [learn]")
            }
            Outcome::DryRun
                if self.rules_of(citation).is_some_and(|it| it.action == Action::Log) =>
            {
                in_settings(&format!("set action = \"reject\" for list {}", citation.list))
            }
            Outcome::DryRun => format!("take the action WARN off {}", in_words(citation)),
            Outcome::Uncertain | Outcome::Pending | Outcome::Applied | Outcome::Outweighed => {
                "find out with `bloomgate doctor` what is amiss".into()
            }
        };
        Cause { text, next_step: Some(format!("to block it, {step}")), fixes, is_allow: false }
    }

    /// The block entries that name a value of the mail, and yet do not count for it.
    fn blocks_set_aside(&self, steps: &[Step]) -> Vec<Cause> {
        let (mut causes, mut value) = (Vec::new(), None);
        for step in steps {
            match (step, &value) {
                (Step::Fact { field: Field::Sender, received, origin, .. }, _) => {
                    value = Some((received.trim_matches(['<', '>']).to_owned(), origin));
                }
                (Step::Fact { field, received, origin, .. }, _) => {
                    value = Some((format!("{field} {received:?}"), origin));
                }
                (Step::SetAside { citation, reason }, Some((value, origin)))
                    if self.is_block(citation) =>
                {
                    let (place, next_step) = match reason {
                        Reason::EnvelopeOnly | Reason::HeaderNotChecked => {
                            (format!(" in {origin}"), Some(check_header(citation, origin.name())))
                        }
                        _ => (String::new(), None),
                    };
                    let text = format!("{value}{place} passes, because {citation} {reason}");
                    let cause = Cause { text, next_step, fixes: Vec::new(), is_allow: false };
                    if !causes.contains(&cause) {
                        causes.push(cause);
                    }
                }
                _ => {}
            }
        }
        causes
    }

    fn is_block(&self, citation: &Citation) -> bool {
        match parse_entry(&citation.entry).map_or(Effect::Listed, |entry| entry.effect) {
            Effect::Block | Effect::Access(..) => true,
            Effect::Allow | Effect::Stop => false,
            Effect::Listed => self.rules_of(citation).is_none_or(|it| it.kind == ListKind::Block),
        }
    }
}

/// The allow that matches a mail which nothing blocks.
fn first_allow(steps: &[Step]) -> Option<Cause> {
    steps.iter().find_map(|step| match step {
        Step::Match { citation, role: Role::Allow } => Some(Cause {
            text: format!("no entry blocks it, and it is allowed by {citation}"),
            next_step: None,
            fixes: Vec::from_iter(removal(citation)),
            is_allow: true,
        }),
        _ => None,
    })
}

/// The step that makes an entry count for the addresses in a header.
fn check_header(citation: &Citation, header: &str) -> String {
    let mut headers = vec!["From", "Sender", "Reply-To"];
    if !headers.iter().any(|usual| usual.eq_ignore_ascii_case(header)) {
        headers.push(header);
    }
    let list = &citation.list;
    format!("to block it, set headers = {headers:?} for list {list}, then run `bloomgate reload`")
}

/// Names an entry and its place, to follow the word "remove".
fn in_words(citation: &Citation) -> String {
    match &*citation.list {
        LIVE_LIST => format!("the live entry `{}`", citation.entry),
        LEARNED_LIST => format!("the learned entry `{}`", citation.entry),
        _ => format!("`{}` at {}", citation.entry, citation.place()),
    }
}

/// The fix that removes a live or learned entry, or `None` for an entry in a file or a feed.
fn removal(citation: &Citation) -> Option<Fix> {
    is_stored_list(&citation.list)
        .then(|| Fix { kind: FixKind::Remove, entry: citation.entry.clone() })
}
