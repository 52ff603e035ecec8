//! The report as one page that needs no script and no other file.

use std::fmt::{self, Display, Formatter};

use super::block::Counts;
use super::report::{Report, Row, grouped};
use crate::verdict::one_line;

const STYLE: &str = "body{font:15px/1.45 system-ui,sans-serif;color:#1d2530;background:#fff;\
    max-width:760px;margin:24px auto;padding:0 16px}h1{font-size:24px;margin:0}\
    h2{font-size:17px;margin:28px 0 6px}p{margin:4px 0}small,.quiet{color:#566170}\
    table{border-collapse:collapse;width:100%;margin-top:24px}\
    td,th{padding:5px 0 5px 14px;border-bottom:1px solid #dde2e8;text-align:right;width:14%}\
    td:first-child,th:first-child{text-align:left;padding-left:0;width:auto;overflow-wrap:anywhere}\
    svg{width:100%;height:auto;font-size:12px}";
/// In the order of [`Counts::TITLES`]. Look-ups are no messages, so the chart leaves them out.
const COLOURS: [&str; 3] = ["#b3372f", "#e09f1f", "#6f8fb3"];
const WIDTH: f64 = 760.0;
const HEIGHT: f64 = 180.0;
/// Room for the numbers on the left.
const MARGIN: f64 = 70.0;
const MAX_LABELS: usize = 8;

fn escaped(text: &str) -> String {
    one_line(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl Report {
    pub fn html(&self) -> impl Display {
        fmt::from_fn(|f| self.write_page(f))
    }

    fn write_page(&self, f: &mut Formatter) -> fmt::Result {
        let (period, title) = (self.period(), self.title());
        writeln!(
            f,
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n\
             <title>bloomgate: {title}</title>\n<style>{STYLE}</style>\n<h1>{title}</h1>"
        )?;
        let nodes: Vec<_> = self.nodes.iter().map(|node| format!(" · {}", escaped(node))).collect();
        writeln!(f, "<p class=\"quiet\">bloomgate · {period}{}</p>", nodes.concat())?;
        self.notes.iter().try_for_each(|note| writeln!(f, "<p>{}</p>", escaped(note)))?;
        self.write_chart(f)?;
        writeln!(f, "<table>\n<tr><th>Outcome<th>Count")?;
        for (outcome, &count) in &self.outcomes {
            writeln!(f, "<tr><td>{}<td>{}", outcome.name(), grouped(count))?;
        }
        writeln!(f, "</table>")?;
        let tables = self.tables().into_iter().filter(|(_, rows)| !rows.is_empty());
        tables.into_iter().try_for_each(|(title, rows)| self.write_table(title, &rows, f))?;
        writeln!(
            f,
            "<p><br><small>A message counts once, however many recipients it has. \
             A deferred one counts at each attempt.</small></p>\n</html>"
        )
    }

    fn write_table(&self, title: &str, rows: &[Row], f: &mut Formatter) -> fmt::Result {
        let columns = self.columns();
        write!(f, "<table>\n<tr><th>{title}")?;
        columns.iter().try_for_each(|&column| write!(f, "<th>{}", Counts::TITLES[column]))?;
        for Row { name, counts } in rows {
            write!(f, "\n<tr><td>{}", escaped(name))?;
            columns
                .iter()
                .try_for_each(|&it| write!(f, "<td>{}", grouped(counts.columns()[it])))?;
        }
        writeln!(f, "\n</table>")
    }

    fn write_chart(&self, f: &mut Formatter) -> fmt::Result {
        let columns: Vec<_> = self.columns().into_iter().filter(|&it| it < COLOURS.len()).collect();
        let unit = if self.step_seconds > 3600 { "day" } else { "hour" };
        write!(f, "<h2>Messages by the {unit}</h2>\n<p class=\"quiet\">")?;
        for &column in &columns {
            let (colour, title) = (COLOURS[column], Counts::TITLES[column]);
            write!(f, "<span style=\"color:{colour}\">■</span> {title} &ensp;")?;
        }
        let height_of = |counts: Counts| counts.columns()[..COLOURS.len()].iter().sum::<u64>();
        let highest = self.bars.iter().map(|bar| height_of(bar.counts)).max().unwrap_or(0).max(2);
        // A round number that halves evenly.
        let top = highest.next_multiple_of(2 * 10u64.pow((highest / 2).ilog10()));
        let y_of = |count: u64| HEIGHT * (1.0 - count as f64 / top as f64);
        writeln!(
            f,
            "</p>\n<svg viewBox=\"0 -10 {WIDTH} {}\" role=\"img\" aria-label=\"Messages by the {unit}\">",
            HEIGHT + 34.0
        )?;
        for count in [0, top / 2, top] {
            let (y, number, x) = (y_of(count), grouped(count), MARGIN - 8.0);
            writeln!(
                f,
                "<path d=\"M{MARGIN} {y}H{WIDTH}\" stroke=\"#dde2e8\"/>\
                 <text x=\"{x}\" y=\"{y}\" dy=\"4\" text-anchor=\"end\" fill=\"#566170\">{number}</text>"
            )?;
        }
        let pitch = (WIDTH - MARGIN - 16.0) / self.bars.len() as f64;
        for (position, bar) in self.bars.iter().enumerate() {
            let (x, label, mut below) = (MARGIN + pitch * position as f64, self.label(bar), 0);
            for &column in &columns {
                let count = bar.counts.columns()[column];
                let y = y_of(below + count);
                writeln!(
                    f,
                    "<rect x=\"{:.1}\" y=\"{y:.1}\" width=\"{:.1}\" height=\"{:.1}\" fill=\"{}\">\
                     <title>{label}: {} {}</title></rect>",
                    x + pitch * 0.15,
                    pitch * 0.7,
                    y_of(below) - y,
                    COLOURS[column],
                    grouped(count),
                    Counts::TITLES[column].to_lowercase()
                )?;
                below += count;
            }
            if position % self.bars.len().div_ceil(MAX_LABELS) == 0 {
                let (x, y, without_year) = (x + pitch / 2.0, HEIGHT + 18.0, &label[5..]);
                writeln!(
                    f,
                    "<text x=\"{x:.1}\" y=\"{y}\" text-anchor=\"middle\" fill=\"#566170\">{without_year}</text>"
                )?;
            }
        }
        writeln!(f, "</svg>")
    }
}
