//! Rows of a table go out of use when they expire, though their source has not changed.

use bloomgate::clock::unix_time;

use crate::feeds::server::{Server, ok};
use crate::feeds::{feed_section, serve, site_with};
use crate::support::wait_for;

fn table() -> String {
    format!("sender,expires\nbrief@spam.test,{}\na@spam.test,\nb@spam.test,\n", unix_time() + 6)
}

#[test]
fn a_row_of_a_file_expires_while_the_daemon_runs() {
    let site = site_with("[[list]]\nname = 'own'\nsource = 'own.csv'\n");
    site.write("own.csv", table());
    let daemon = serve(&site);
    let mut policy = daemon.policy();
    assert!(policy.blocks("brief@spam.test"));
    wait_for("the row to expire", || (!policy.blocks("brief@spam.test")).then_some(()));
    assert!(policy.blocks("a@spam.test"));
    daemon.log_line("has expired");
}

#[test]
fn a_row_of_a_feed_or_a_command_expires_at_the_next_refresh() {
    let server = Server::new(ok(table()));
    let command = "[[list]]\nname = 'own'\ncommand = ['/bin/cat', 'own.csv']\n";
    let site = site_with(&(feed_section(&server.url("/list.csv"), "") + command));
    site.write("own.csv", table().replace("spam.test", "own.test"));
    let daemon = serve(&site);
    daemon.log_line("list feed: fetched");
    let mut policy = daemon.policy();
    let brief = ["brief@spam.test", "brief@own.test"];
    assert!(brief.iter().all(|sender| policy.blocks(sender)));
    wait_for("the rows to expire", || {
        site.run(&["reload"]).ok();
        (!brief.iter().any(|sender| policy.blocks(sender))).then_some(())
    });
    assert!(policy.blocks("a@spam.test") && policy.blocks("a@own.test"));
}
