//! Why one sender, other value or message got through, according to the running daemon.

use anyhow::Result;

use super::report::{Level, Report};
use crate::action::Action;
use crate::address::{Key, KeyKind};
use crate::compile::guard::Guard;
use crate::config::Settings;
use crate::daemon::control::{self, Request};
use crate::engine::{ListKind, Reason, Step};
use crate::entry::{Entry, Field, Reach, Stage, Target};
use crate::explain::{Explanation, Input, Question, Suggestion};
use crate::mail::Excerpt;
use crate::mail::{Fact, Value};
use crate::verdict::{Exemption, Finding, Outcome, Verdict};

pub fn check(question: Question, settings: &Settings, report: &mut Report) -> Result<()> {
    let ask =
        |question| control::ask::<Explanation>(&settings.state_dir, &Request::Explain(question));
    let (explanation, input) = (ask(question.clone())?, question.input.clone());
    let typed =
        if let Input::Address(text) = &input { Some(Fact::typed(text.trim())) } else { None };
    let explain_pass = |explanation: &Explanation, report: &mut Report| {
        explain_pass(explanation, typed.as_ref(), &settings.guard, report)
    };
    match explanation.decision.verdict() {
        Verdict::Block(hit) if hit.action == Action::Tag => report.problem(
            format!("{} is only tagged by {}, so its mail is delivered", hit.fact(), hit.citation),
            "give that list or line the action reject",
        ),
        Verdict::Block(hit) => {
            report.ok(explanation.headline());
            if hit.field.stage() > Stage::Envelope {
                let field = hit.field;
                report.note(format!(
                    "{field} entries need the message itself, which a policy service, a look-up table or DNS never gets"
                ));
            }
            report.add(
                Level::Note,
                "if such mail got through, it was exempt, came before the entry, or the daemon was not asked",
                "give --client and --recipient, or search the daemon's log for the entry and read `outcome=`",
            );
        }
        Verdict::Unknown(_) => report.problem(explanation.headline(), "see `bloomgate status`"),
        Verdict::Pass => explain_pass(&explanation, report),
    }
    // Domain lists are read as senders unless they say otherwise.
    if let Some(Fact { field, value: Value::Host(name), .. }) = &typed
        && explanation.decision.findings.is_empty()
        && let input = Input::Address(format!("sender:{name}"))
        && let Ok(as_sender) = ask(Question { input, ..question.clone() })
        && let Verdict::Block(hit) = as_sender.decision.verdict()
        && hit.field == Field::Sender
    {
        report.problem(
            format!("{} is about senders, and does not match a {field}", hit.citation),
            format!(
                "add a line with {field}: before it, or name \"{field}\" in its list's `field`"
            ),
        );
    }
    // People list what their mail reader shows, which may be in `From` alone.
    if let Some(Fact { field: Field::Sender, value: Value::Address(address), .. }) = &typed
        && let address = address.received()
        && address.contains('@')
        && matches!(explanation.decision.verdict(), Verdict::Block(hit) if hit.field == Field::Sender)
    {
        let excerpt = Excerpt::read(format!("From: {address}\n").as_bytes(), false)?;
        let in_from = ask(Question { input: Input::Message(excerpt), ..question })?;
        if in_from.decision.verdict() == Verdict::Pass {
            explain_pass(&in_from, report);
        }
        let finding = "a mail's envelope sender often differs from the address that is shown";
        report.add(
            Level::Note,
            finding,
            "save the mail, and run `bloomgate doctor --message FILE`",
        );
    }
    Ok(())
}

/// `typed` is the value that was asked about, unless that was a whole message.
fn explain_pass(
    explanation: &Explanation,
    typed: Option<&Fact>,
    guard: &Guard,
    report: &mut Report,
) {
    let block_it = || block_it(explanation, typed, guard);
    let mut is_explained = !explanation.decision.findings.is_empty();
    for Finding { hit, outcome } in &explanation.decision.findings {
        let fix = match outcome {
            Outcome::Allowed(by) | Outcome::Stopped(by) => {
                format!(
                    "remove or narrow {} ({}), or block the {} with a more specific entry",
                    by.entry,
                    by.place(),
                    hit.field
                )
            }
            Outcome::Exempt(Exemption::Authenticated) => {
                "set authenticated = false under [exempt]".into()
            }
            Outcome::Exempt(Exemption::Network) => {
                "take that network out of `networks` under [exempt]".into()
            }
            Outcome::Exempt(Exemption::Recipient) => {
                "take it out of `recipients` under [exempt]".into()
            }
            Outcome::DryRun => {
                "remove `dry_run`, and give that list or line the action reject".into()
            }
            Outcome::Uncertain | Outcome::Pending | Outcome::Applied | Outcome::Outweighed => {
                "see `bloomgate status`".into()
            }
        };
        report.problem(
            format!("{} matches {}, but passes ({outcome})", hit.fact(), hit.citation),
            fix,
        );
    }
    let mut fact: Option<(String, _)> = None;
    for step in &explanation.steps {
        match step {
            Step::Fact { field: Field::Sender, received, origin, .. } => {
                fact = Some((received.trim_matches(['<', '>']).into(), origin))
            }
            Step::Fact { field, received, origin, .. } => {
                fact = Some((format!("{field} {received:?}"), origin))
            }
            // An allow that does not count lets nothing through.
            Step::SetAside { reason: Reason::UnconfirmedName, .. } => {}
            Step::SetAside { citation, reason } => {
                let (address, origin) = fact.clone().expect("a trace starts with its fact");
                let (place, fix) = match reason {
                    Reason::EnvelopeOnly | Reason::HeaderNotChecked => (
                        format!("{address} in {origin}"),
                        format!(
                            "set headers = [\"From\", \"Sender\", \"Reply-To\"] for list {}, then run `bloomgate reload`",
                            citation.list
                        ),
                    ),
                    _ => (address, block_it()),
                };
                report.problem(format!("{place} passes, because {citation} {reason}"), fix);
                is_explained = true;
            }
            _ => {}
        }
    }
    if !is_explained {
        let what = typed.map_or("message", |fact| fact.field.name());
        report.problem(format!("no entry matches the {what}"), block_it());
        explanation.notes.iter().for_each(|note| report.note(note));
    }
}

fn block_it(explanation: &Explanation, typed: Option<&Fact>, guard: &Guard) -> String {
    let run = |entry: &str| format!("run: {}", Suggestion::command(ListKind::Block, entry));
    let is_asked = |one: &&Suggestion| typed.is_none_or(|fact| fact.field == one.field);
    if let Some(suggestion) = explanation.suggestions.iter().find(is_asked) {
        return run(&suggestion.entry);
    }
    // An entry is suggested only if it is safe and turns the verdict.
    let in_vain = "a live entry would not block it either, or would hit others too; look for an \
        allow in `bloomgate explain`, and at `dry_run`, `relays`, [exempt] and [live]";
    let Some(Fact { field, value, .. }) = typed else { return in_vain.into() };
    let canonical = value.canonical();
    match (field, Key::parse(canonical.trim_start_matches('@'))) {
        (Field::Header, _) => "write a regex for it, as in header:/^List-Id:.*news/".into(),
        (Field::Sender, Err(_)) => {
            "no entry can name this address; list its domain, or a pattern".into()
        }
        (Field::Sender, Ok(key)) if key.kind() != KeyKind::Mailbox => {
            let entry = Entry::listed(Target::Key(key, Reach::Both));
            match guard.danger(&entry) {
                Some(victim) => {
                    format!("list single senders, since `{entry}` would block {victim}")
                }
                None => run(&entry.to_string()),
            }
        }
        _ => in_vain.into(),
    }
}
