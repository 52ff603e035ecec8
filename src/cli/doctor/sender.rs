//! Asks the running daemon why a sender, another value or a message got through.

use std::io;

use anyhow::Result;

use crate::action::Action;
use crate::address::{Key, KeyKind};
use crate::compile::guard::Guard;
use crate::config::Settings;
use crate::daemon::control::{self, Request};
use crate::daemon::doctor::{Level, Report};
use crate::engine::ListKind;
use crate::entry::{Entry, Field, Reach, Stage, Target};
use crate::explain::{Cause, Explanation, Input, Question, Suggestion};
use crate::mail::{Fact, Value};
use crate::verdict::Verdict;

pub fn check(question: Question, settings: &Settings, report: &mut Report) -> Result<()> {
    let ask =
        |question| control::ask::<Explanation>(&settings.state_dir, &Request::Explain(question));
    let (explanation, input) = (ask(question.clone())?, question.input.clone());
    let typed =
        if let Input::Address(text) = &input { Some(Fact::typed(text.trim())) } else { None };
    let explain_pass = |explanation: &Explanation, report: &mut Report| {
        explain_pass(explanation, typed.as_ref(), &settings.guard, report)
    };
    if let Some(judged) = explanation.mail.and_then(|position| explanation.mails.get(position)) {
        report.note(format!("this is about {judged}"));
    }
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
    // A list of domains lists senders unless it names a field, so the admin may have listed this
    // host name as a sender by mistake.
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
    // The address is blocked as an envelope sender. Try it in `From` too, since people list what
    // their mail reader shows.
    if let Some(Fact { field: Field::Sender, value: Value::Address(address), .. }) = &typed
        && let address = address.received()
        && address.contains('@')
        && matches!(explanation.decision.verdict(), Verdict::Block(hit) if hit.field == Field::Sender)
    {
        let (header, no_history) =
            (format!("From: {address}\n"), || Err(io::ErrorKind::NotFound.into()));
        let in_from = ask(Question::of_message(header.as_bytes(), question.details, &no_history)?)?;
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

/// Reports each cause of a pass with its fix. `typed` is the value that was asked about, or `None`
/// for a whole message.
fn explain_pass(
    explanation: &Explanation,
    typed: Option<&Fact>,
    guard: &Guard,
    report: &mut Report,
) {
    let how_to_block = || how_to_block(explanation, typed, guard);
    for Cause { text, next_step, fixes, .. } in &explanation.causes {
        let command = fixes.first().map(|fix| format!(": {fix}")).unwrap_or_default();
        report.problem(text, next_step.clone().unwrap_or_else(how_to_block) + &command);
    }
    if explanation.causes.is_empty() {
        let what = typed.map_or("message", |fact| fact.field.name());
        report.problem(format!("no entry matches the {what}"), how_to_block());
        explanation.notes.iter().for_each(|note| report.note(note));
    }
}

/// The fix for a value that no entry blocks: the command that adds one, or why there is none.
fn how_to_block(explanation: &Explanation, typed: Option<&Fact>, guard: &Guard) -> String {
    let run = |entry: &str| format!("run: {}", Suggestion::command(ListKind::Block, entry));
    let is_asked = |one: &&Suggestion| typed.is_none_or(|fact| fact.field == one.field);
    if let Some(suggestion) = explanation.suggestions.iter().find(is_asked) {
        return run(&suggestion.entry);
    }
    // An entry is suggested only if it is safe and turns the verdict.
    let no_entry_helps = "a live entry would not block it either, or would hit others too; look for an \
        allow in `bloomgate explain`, and at `dry_run`, `relays`, [exempt] and [live]";
    let Some(Fact { field, value, .. }) = typed else { return no_entry_helps.into() };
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
        _ => no_entry_helps.into(),
    }
}
