//! Why one sender or message got through, according to the running daemon.

use std::path::Path;

use anyhow::Result;

use super::report::{Level, Report};
use crate::action::Action;
use crate::address::{Key, KeyKind};
use crate::daemon::control::{self, Request};
use crate::engine::{ListKind, Reason, Step};
use crate::explain::{Explanation, Input, Question, Suggestion};
use crate::mail::Excerpt;
use crate::verdict::{Exemption, Finding, Outcome, Verdict};

pub fn check(question: Question, state_dir: &Path, report: &mut Report) -> Result<()> {
    let ask = |question| control::ask::<Explanation>(state_dir, &Request::Explain(question));
    let explanation = ask(question.clone())?;
    match explanation.decision.verdict() {
        Verdict::Block(hit) if hit.action == Action::Tag => report.problem(
            format!("{} is only tagged by {}, so its mail is delivered", hit.fact(), hit.citation),
            "give that list or line the action reject",
        ),
        Verdict::Block(_) => {
            report.ok(explanation.headline());
            report.add(
                Level::Note,
                "if such mail got through, it was exempt, came before the entry, or the daemon was not asked",
                "give --client and --recipient, or search the daemon's log for the address and read `outcome=`",
            );
        }
        Verdict::Unknown(_) => report.problem(explanation.headline(), "see `bloomgate status`"),
        Verdict::Pass => explain_pass(&explanation, report),
    }
    // People list what their mail reader shows, which may be in `From` alone.
    if let (Input::Address(address), Verdict::Block(_)) =
        (&question.input, explanation.decision.verdict())
        && address.contains('@')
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

fn explain_pass(explanation: &Explanation, report: &mut Report) {
    let mut is_explained = !explanation.decision.findings.is_empty();
    for Finding { hit, outcome } in &explanation.decision.findings {
        let fix = match outcome {
            Outcome::Allowed(by) | Outcome::Stopped(by) => {
                format!(
                    "remove or narrow {} ({}), or block the sender with a more specific entry",
                    by.entry,
                    by.place()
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
    let mut sender = None;
    for step in &explanation.steps {
        match step {
            Step::Fact { received, origin, .. } => {
                sender = Some((received.trim_matches(['<', '>']), origin))
            }
            Step::SetAside { citation, reason } => {
                let (address, origin) = sender.expect("a trace starts with its address");
                let (place, fix) = match reason {
                    Reason::EnvelopeOnly | Reason::HeaderNotChecked => (
                        format!("{address} in {origin}"),
                        format!(
                            "set headers = [\"From\", \"Sender\", \"Reply-To\"] for list {}, then run `bloomgate reload`",
                            citation.list
                        ),
                    ),
                    _ => (address.into(), block_it(explanation)),
                };
                report.problem(format!("{place} passes, because {citation} {reason}"), fix);
                is_explained = true;
            }
            _ => {}
        }
    }
    if !is_explained {
        report.problem("no entry matches the sender", block_it(explanation));
        explanation.notes.iter().for_each(|note| report.note(note));
    }
}

fn block_it(explanation: &Explanation) -> String {
    let run = |entry: &str| format!("run: {}", Suggestion::command(ListKind::Block, entry));
    if let Some(suggestion) = explanation.suggestions.first() {
        return run(&suggestion.entry);
    }
    let keys = explanation.steps.iter().filter_map(|step| match step {
        Step::Fact { canonical, .. } => Key::parse(canonical.trim_start_matches('@')).ok(),
        _ => None,
    });
    match keys.max_by_key(|key| key.kind() == KeyKind::Mailbox) {
        // Only mailboxes are suggested, and only if that turns the verdict.
        Some(key) if key.kind() == KeyKind::Mailbox => "a live entry would not block it either; \
            look for an allow in `bloomgate explain`, and at `dry_run`, [exempt] and [live]"
            .into(),
        Some(key) => run(key.as_str()),
        None => "no entry can name this address; list its domain, or a pattern".into(),
    }
}
