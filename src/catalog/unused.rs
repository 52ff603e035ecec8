//! Going through the loaded lists for entries that have not matched.

use std::io;

use super::Catalog;
use super::generation::ListHandle;
use crate::config::LIVE_LIST;
use crate::config::ListSettings;
use crate::history::{ListCounts, ListTable, Sink, Unused};
use crate::live::View;

impl Catalog {
    /// Of the lists that serve, without the live entries.
    pub fn tables(&self) -> Vec<ListTable> {
        self.tables_where(|list| list.compile.recipients.is_none())
    }

    pub fn tables_where(&self, is_wanted: impl Fn(&ListSettings) -> bool) -> Vec<ListTable> {
        let generation = self.current();
        let lists = generation.sourced.handles.iter();
        let lists = lists.filter(|list| is_wanted(&list.settings));
        let table = |list: &ListHandle| {
            Some(ListTable {
                name: list.name().clone(),
                table: list.serving.as_ref()?.version.clone(),
            })
        };
        lists.filter_map(table).collect()
    }

    /// Hands on the unused entries of the lists with these names, or of all if there are none.
    pub fn find_unused(
        &self,
        unused: &Unused,
        names: &[String],
        live: Option<&View>,
        sink: Sink,
    ) -> io::Result<Vec<ListCounts>> {
        let tables = self.tables();
        let known: Vec<_> = tables.iter().map(|list| &*list.name).chain([LIVE_LIST]).collect();
        if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
            let message = format!("no list {name:?} is loaded; there are: {}", known.join(", "));
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let is_wanted = |name: &str| names.is_empty() || names.iter().any(|it| it == name);
        let tables = tables.iter().filter(|list| is_wanted(&list.name));
        let live = live.filter(|_| is_wanted(LIVE_LIST)).into_iter();
        (tables.map(|list| unused.in_table(list, sink)))
            .chain(live.map(|view| unused.in_live(LIVE_LIST, view, sink)))
            .collect()
    }
}
