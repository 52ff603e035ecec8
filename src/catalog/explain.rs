//! Adding to an explanation what is known about the lists themselves.

use super::{Catalog, ListStatus};
use crate::compile::guard::Guard;
use crate::engine::{ListKind, Step};
use crate::explain::{Explanation, Question, QuestionError, Suggestion, explain};
use crate::list::parse_entry;

impl Catalog {
    /// Waits for the disk.
    pub fn explain(&self, question: &Question) -> Result<Explanation, QuestionError> {
        let generation = self.current();
        let unwrapped = generation.zones.unwrap(question);
        let question = unwrapped.as_ref().unwrap_or(question);
        let mut explanation = explain(
            &generation.lists,
            question,
            generation.settings.live.rules(),
            &generation.settings.verifier,
        )?;
        withdraw_dangerous(&mut explanation, &generation.settings.guard);
        generation.zones.explain(generation.all_lists(), question, &mut explanation);
        let status = self.status();
        if status.dry_run {
            explanation.notes.push("`dry_run` is set, so every hit is only logged.".into());
        }
        explanation.notes.extend(status.settings_trouble());
        if let Some(error) = status.last_reload.and_then(|reload| reload.error) {
            explanation.notes.push(format!(
                "The last reload failed, and the lists from before it serve: {error}"
            ));
        }
        for list in &status.lists {
            explanation.notes.extend(list.trouble());
            let skipped = skipped_notes(list, &explanation);
            explanation.notes.extend(skipped);
        }
        Ok(explanation)
    }
}

/// `add` would refuse these suggestions.
fn withdraw_dangerous(Explanation { suggestions, notes, .. }: &mut Explanation, guard: &Guard) {
    suggestions.retain(|Suggestion { kind, entry, .. }| {
        let block = parse_entry(entry).ok().filter(|_| *kind == ListKind::Block);
        let victim = block.and_then(|block| guard.danger(&block));
        notes.extend(victim.map(|victim| format!("The entry `{entry}` would block {victim}.")));
        victim.is_none()
    });
}

/// The line that was meant for this sender may be one that could not be read.
fn skipped_notes(list: &ListStatus, explanation: &Explanation) -> Vec<String> {
    let is_mentioned = |text: &str| {
        explanation.steps.iter().any(|step| match step {
            Step::Key { key, .. } => key.contains('.') && text.to_lowercase().contains(key),
            _ => false,
        })
    };
    let (mut notes, mut unseen) = (Vec::new(), 0);
    for (cause, lines) in list.skipped.by_cause() {
        unseen += lines.count.saturating_sub(lines.first.len() as u64);
        let related = lines.first.iter().filter(|line| is_mentioned(&line.text));
        notes.extend(related.map(|line| {
            format!("{}:{} was skipped: {:?}: {cause}.", line.source, line.line, line.text)
        }));
    }
    if unseen > 0 && !list.holds_aliases && explanation.decision.findings.is_empty() {
        notes.push(format!(
            "List {} has {} skipped lines; `bloomgate lint` shows them.",
            list.name,
            list.skipped.count()
        ));
    }
    notes
}
