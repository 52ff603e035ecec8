//! Postfix's regexp and pcre tables.

use bloomgate::list::Format;

use super::{read, read_as};

#[test]
fn posix_and_pcre_syntax_is_translated() {
    let pcre = "/\\Qa.b\\E@x\\Z/ REJECT\n/a{,2}[\\w-.]{/A OK\n/a b/x REJECT\n|a/b| REJECT\n";
    let entries =
        ["/a\\.b@x$/ REJECT", "/^(?:a{0,2}[\\w\\-.]\\{)/ OK", "/(?x)a b/ REJECT", "/a\\/b/ REJECT"];
    read("senders.pcre", pcre).assert_clean(&entries);
    let posix = "/^[[:digit:]\\]+@/ REJECT\n/\\d/ REJECT\n";
    read_as(Format::Regexp, posix)
        .assert(&["/^[[:digit:]\\\\]+@/ REJECT"], &[(2, "only the letter")]);
}

#[test]
fn a_block_that_cannot_be_honoured_is_left_out() {
    let table = "\
/^(?!good)\\w+@x\\.test$/ REJECT
!/@own\\.test$/ REJECT
/(a)\\1/ REJECT
/unclosed( / REJECT
if /@y\\.test$/
/^a/ REJECT
endif
/^last@/ REJECT
";
    let problems = [
        (1, "look-around"),
        (2, "negated"),
        (3, "back-ref"),
        (4, "not valid"),
        (5, "if"),
        (6, "if"),
    ];
    read("table.pcre", table).assert(&["/^last@/ REJECT"], &problems);
}

#[test]
fn a_lost_exception_does_not_let_later_lines_block_more() {
    let widened = read("table.pcre", "/^(?!bad)\\w+@x\\.test$/ OK\n/\\.test$/ REJECT\n");
    widened.assert(&["/^(?:)\\w+@x\\.test$/ DUNNO", "/\\.test$/ REJECT"], &[(1, "look-around")]);
    let negated = read("table.pcre", "!/^spam/ OK\n/\\.test$/ REJECT\n");
    negated.assert(&[], &[(1, "negated"), (2, "exception above")]);
}

#[test]
fn an_if_block_holds_across_batches() {
    let filler = format!("# {}\n", "x".repeat(1000)).repeat(100) + "/^b/ REJECT\n";
    let read = read("table.pcre", format!("if /@y/\n{}endif\n/^c/ REJECT\n", filler.repeat(30)));
    assert_eq!((read.texts(), read.problems.len()), (vec!["/^c/ REJECT"], 31));
}

#[test]
fn a_regex_of_fifty_kilobytes_is_read() {
    let names: Vec<_> = (0..5000).map(|number| format!("name{number:05}")).collect();
    let regex = format!("/@({})\\.test$/", names.join("|"));
    read("list", &regex).assert_clean(&[&regex]);
}
