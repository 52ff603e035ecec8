//! Trying an address against globs and regexes.

use super::Search;
use crate::address::Address;
use crate::decision::list::List;
use crate::decision::patterns::Patterns;
use crate::decision::rank::SenderRank;
use crate::decision::trace::{Reason, Role, Step};
use crate::entry::{Effect, Pattern, Target};
use crate::index::{Form, Lookup, Record};
use crate::wait::WouldBlock;

impl<'a> Search<'a, '_> {
    #[inline]
    pub(super) fn patterns(&mut self, address: &Address) -> Result<(), WouldBlock> {
        let has_recipient_patterns = self.rulebook.contents.forms.meets(Form::RECIPIENT_PATTERN);
        if self.rulebook.with_patterns.is_empty() && !has_recipient_patterns {
            return Ok(());
        }
        self.try_patterns(address)
    }

    fn try_patterns(&mut self, address: &Address) -> Result<(), WouldBlock> {
        self.note(|| Step::Patterns {
            texts: address.spellings().into_iter().map(Into::into).collect(),
        });
        for list in &self.rulebook.with_patterns {
            self.add_matching(list, &list.patterns, list.table.patterns(), address);
        }
        for circumstance in
            self.situation.circumstances().filter(|one| one.shape.recipient.is_some())
        {
            let lookup = Lookup::new(Lookup::PATTERNS, circumstance.scope);
            for list in self.rulebook.candidates(&lookup) {
                let Some(standing) =
                    self.may_hold(list, Form::RECIPIENT_PATTERN, circumstance, &lookup)
                else {
                    continue;
                };
                let rank = circumstance.rank(list, standing, SenderRank::AllowPattern);
                let is_pattern = &|target: &Target| matches!(target, Target::Pattern(_));
                let records = self.fetch(list, &lookup, circumstance, rank, is_pattern)?;
                match Patterns::cached(&records) {
                    Ok(patterns) => self.add_matching(list, &patterns, &records, address),
                    Err(error) => self.doubt(list, rank, error.to_string()),
                }
            }
        }
        Ok(())
    }

    /// The records must be in the order of their lines.
    fn add_matching(
        &mut self,
        list: &'a List,
        patterns: &Patterns,
        records: &[Record<'static>],
        address: &Address,
    ) {
        let mut first_regexes: Vec<&Record> = Vec::new();
        for record in patterns.matching(address).into_iter().map(|position| &records[position]) {
            let entry = &record.entry;
            let circumstance =
                self.situation.circumstances().find(|one| one.conditions == entry.conditions);
            let Some((circumstance, standing)) = circumstance.zip(self.situation.standing_of(list))
            else {
                if circumstance.is_none() {
                    let reason = Reason::OtherConditions;
                    self.note(|| Step::SetAside { citation: list.cite(record), reason });
                }
                continue;
            };
            if matches!(entry.target, Target::Pattern(Pattern::Regex(_)))
                && entry.effect != Effect::Listed
            {
                let is_rival = |first: &&&Record| {
                    first.source == record.source && first.entry.conditions == entry.conditions
                };
                if let Some(first) = first_regexes.iter().find(is_rival) {
                    let reason = Reason::EarlierRegex { line: first.line };
                    self.note(|| Step::SetAside { citation: list.cite(record), reason });
                    continue;
                }
                first_regexes.push(record);
            }
            let sender = match list.role_of(&entry.effect) {
                Role::Block => SenderRank::BlockPattern,
                Role::Allow | Role::Stop => SenderRank::AllowPattern,
            };
            self.add(list, circumstance.rank(list, standing, sender), record.clone());
        }
    }
}
