//! Changes to a table whose entries pass the same checks as those of a compile.

use super::CompileOptions;
use super::guard::Census;
use super::intake::admit;
use crate::index::{Change, Layered, Record, SkippedLine};
use crate::list::{Item, Problem};

/// A change from elsewhere, as a compile of the table's source would have taken its entries. The
/// table keeps its own source names and skipped lines, and those that are refused join them.
pub fn admitted(change: &Change, options: &CompileOptions, table: &Layered) -> Change {
    let (summary, mut census) = (table.summary(), Census::default());
    let mut own = Change::to(summary);
    own.origin.clone_from(&change.origin);
    let removed = change.removed().map(|record| (record, false));
    for (Record { entry, source, line }, is_added) in
        removed.chain(change.added().map(|record| (record, true)))
    {
        let mut item = Item::Entry(entry);
        admit(&mut item, options, summary.supplied, &mut census);
        match item {
            Item::Entry(entry) if is_added => own.add(&Record { entry, source, line }),
            Item::Entry(entry) => own.remove_line(&Record { entry, source, line }),
            Item::Problem(Problem { text, cause }) if is_added => {
                let source = summary.source_name(source);
                own.problems.add(cause, SkippedLine { source, line, text });
            }
            Item::Problem(Problem { text, cause }) => {
                own.problems.remove(&cause, |skipped| skipped.text == text);
            }
            _ => {}
        }
    }
    own
}
