//! The lists that judge a mail together, arranged so that a look-up asks few of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::list::List;
use super::requirements::Requirements;
use super::rules::SiteRules;
use crate::entry::Field;
use crate::filter::GrowingBloom;
use crate::index::{FieldContents, Form, Lookup, ScopeKind};

/// With fewer small lists, asking each costs no more than asking a shared filter first.
const LEAST_LISTS_BEHIND_FRONT: usize = 3;

#[derive(Clone)]
pub struct ListSet {
    pub(super) site: SiteRules,
    pub(super) awaits_allow_list: bool,
    lists: Vec<List>,
    /// Tables of [`crate::index::Alias`] rows, in the order in which they are asked.
    pub(super) aliases: Vec<List>,
    /// Tables with such a row for each of the site's mailboxes.
    pub(super) mailboxes: Vec<List>,
    /// One filter over the slots of all small lists.
    front: Option<Arc<GrowingBloom>>,
    by_field: [FieldLists; Field::ALL.len()],
    /// The lists that have each combination of conditions.
    pub(super) by_scope: BTreeMap<ScopeKind, ScopeLists>,
    requirements: Requirements,
}

#[derive(Clone, Default)]
pub struct FieldLists {
    /// Those behind the front filter come first.
    lists: Vec<List>,
    behind_front: usize,
    pub with_patterns: Vec<List>,
    /// Of them all.
    pub contents: FieldContents,
}

#[derive(Clone, Default)]
pub struct ScopeLists {
    pub lists: Vec<List>,
    /// Of them all.
    pub forms: Form,
}

impl ListSet {
    /// While `awaits_allow_list` holds, mail that would be blocked is deferred.
    pub fn new(site: SiteRules, lists: Vec<List>, awaits_allow_list: bool) -> Self {
        let (mut small, mut large, mut slots) = (Vec::new(), Vec::new(), Vec::new());
        let is_worthwhile = lists.len() >= LEAST_LISTS_BEHIND_FRONT;
        for list in lists {
            match is_worthwhile.then(|| list.table.slots()).flatten() {
                Some(own) => {
                    slots.push(own);
                    small.push(list);
                }
                None => large.push(list),
            }
        }
        let front = (small.len() >= LEAST_LISTS_BEHIND_FRONT).then(|| {
            let filter = GrowingBloom::with_capacity(slots.iter().map(Vec::len).sum());
            slots.into_iter().flatten().for_each(|slot| filter.insert(slot));
            Arc::new(filter)
        });
        let (lists, aliases, mailboxes, by_field, by_scope, requirements) = Default::default();
        let mut set = Self {
            site,
            awaits_allow_list,
            lists,
            aliases,
            mailboxes,
            front,
            by_field,
            by_scope,
            requirements,
        };
        small.into_iter().for_each(|list| set.push(list));
        if set.front.is_some() {
            set.by_field.iter_mut().for_each(|field| field.behind_front = field.lists.len());
        }
        large.into_iter().for_each(|list| set.push(list));
        set
    }

    pub fn with_aliases(self, aliases: Vec<List>) -> Self {
        Self { aliases, ..self }
    }

    pub fn with_mailboxes(self, mailboxes: Vec<List>) -> Self {
        Self { mailboxes, ..self }
    }

    /// The same with more lists, at the cost of a copy that shares all tables and filters.
    pub fn with(&self, lists: impl IntoIterator<Item = List>) -> Self {
        let mut wider = self.clone();
        for list in lists {
            wider.awaits_allow_list |= list.table.is_awaited();
            wider.push(list);
        }
        wider
    }

    /// Some of the lists, with no front filter unless they are all.
    pub(super) fn only(&self, is_wanted: impl Fn(&List) -> bool) -> Self {
        if self.lists.iter().all(&is_wanted) {
            return self.clone();
        }
        let mut part = Self::new(self.site.clone(), Vec::new(), self.awaits_allow_list);
        self.lists.iter().filter(|list| is_wanted(list)).for_each(|list| part.push(list.clone()));
        part
    }

    fn push(&mut self, list: List) {
        self.requirements.add(&list, &self.site);
        for field in Field::ALL.into_iter().filter(|&field| list.has_records(field)) {
            let (own, contents) = (&mut self.by_field[field as usize], list.contents(field));
            own.contents.merge(contents);
            own.lists.push(list.clone());
            own.with_patterns.extend(list.patterns(field).map(|_| list.clone()));
            for &kind in &contents.scopes {
                let scope = self.by_scope.entry(kind).or_default();
                scope.forms = scope.forms.with(contents.forms);
                scope.lists.push(list.clone());
            }
        }
        self.lists.push(list);
    }

    pub fn lists(&self) -> &[List] {
        &self.lists
    }

    pub fn site(&self) -> &SiteRules {
        &self.site
    }

    pub fn requirements(&self) -> &Requirements {
        &self.requirements
    }

    pub fn awaits_allow_list(&self) -> bool {
        self.awaits_allow_list
    }

    #[inline]
    pub(super) fn of_field(&self, field: Field) -> &FieldLists {
        &self.by_field[field as usize]
    }

    /// The field's lists that the front filter does not rule out.
    #[inline]
    pub(super) fn to_ask(&self, field: Field, lookup: &Lookup) -> &[List] {
        let FieldLists { lists, behind_front, .. } = self.of_field(field);
        match &self.front {
            Some(front) if *behind_front > 0 && !front.may_contain(lookup.slot.0) => {
                &lists[*behind_front..]
            }
            _ => lists,
        }
    }

    #[inline]
    pub(super) fn prefetch(&self, field: Field, lookup: &Lookup) {
        let FieldLists { lists, behind_front, .. } = self.of_field(field);
        self.front.iter().for_each(|front| front.prefetch(lookup.slot.0));
        lists[*behind_front..].iter().for_each(|list| list.table.prefetch(lookup));
    }
}
