//! The chart of how far bloomgate is ahead of each peer.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::figures::Unit;

const WIDTH: f64 = 860.0;
const LEFT: f64 = 420.0;
const RIGHT: f64 = WIDTH - 110.0;
const TOP: f64 = 62.0;
const STEP: f64 = 26.0;
const STYLE: &str = "text{font:13px sans-serif;fill:#1f2328}.note{fill:#59636e}\
    .title{font-size:16px;font-weight:600}.page{fill:#fff}.grid{stroke:#d1d9e0}\
    .met{fill:#2f81b7}.missed{fill:#d9822b}.goal{stroke:#1f2328;stroke-width:2}\
    @media(prefers-color-scheme:dark){text{fill:#e6edf3}.note{fill:#9198a1}\
    .page{fill:#0d1117}.grid{stroke:#3d444d}.goal{stroke:#e6edf3}}";

/// One comparison with a peer. The results keep it in a comment, so that a row can be rerun alone.
#[derive(Serialize, Deserialize)]
pub struct Bar {
    pub label: String,
    pub times: f64,
    pub goal: f64,
    /// The peer was stopped at a cap.
    pub is_lower_bound: bool,
}

impl Bar {
    pub fn is_met(&self) -> bool {
        self.times >= self.goal
    }

    pub fn value(&self) -> String {
        format!(
            "{}{}",
            if self.is_lower_bound { "over " } else { "" },
            Unit::Times.show(self.times)
        )
    }

    pub fn to_comment(&self) -> String {
        format!("<!-- bar {} -->", serde_json::to_string(self).expect("it is plain data"))
    }

    pub fn from_comment(line: &str) -> Option<Self> {
        serde_json::from_str(line.strip_prefix("<!-- bar ")?.strip_suffix(" -->")?).ok()
    }
}

/// Draws the bars as SVG. The scale is logarithmic, and bars start at "level with the peer".
pub fn draw(bars: &[Bar]) -> String {
    let values = || bars.iter().flat_map(|bar| [bar.times, bar.goal]);
    let (least, most) = (values().fold(1.0, f64::min), values().fold(10.0, f64::max));
    let x = |times: f64| (LEFT + (RIGHT - LEFT) * (times / least).log(most / least)).round();
    let bottom = TOP + STEP * bars.len() as f64;
    let (height, level) = (bottom + 30.0, x(1.0));
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img">
<title>How many times faster or smaller bloomgate is than each peer</title>
<style>{STYLE}</style>
<rect class="page" width="{WIDTH}" height="{height}"/>
<text class="title" x="16" y="26">Times faster or smaller than the peer</text>
<text class="note" x="16" y="46">Logarithmic scale. The mark is the target; orange bars miss it.</text>
"#
    );
    for tick in [1, 2, 5, 10, 20, 50, 100, 200, 500].map(f64::from) {
        if tick <= most {
            let (x, y) = (x(tick), bottom + 18.0);
            _ = writeln!(svg, r#"<path class="grid" d="M{x} {TOP}V{bottom}"/>"#);
            _ = writeln!(
                svg,
                r#"<text class="note" x="{x}" y="{y}" text-anchor="middle">{tick}×</text>"#
            );
        }
    }
    for (place, bar) in bars.iter().enumerate() {
        let (end, goal, label, value) = (x(bar.times), x(bar.goal), &bar.label, bar.value());
        let class = if bar.is_met() { "met" } else { "missed" };
        let (start, width) = (end.min(level), (end - level).abs());
        let (label_x, value_x) = (LEFT - 12.0, WIDTH - 16.0);
        _ = writeln!(
            svg,
            r#"<g transform="translate(0 {})"><text x="{label_x}" y="17" text-anchor="end">{label}</text><rect class="{class}" x="{start}" y="5" width="{width}" height="16"/><path class="goal" d="M{goal} 2v22"/><text x="{value_x}" y="17" text-anchor="end">{value}</text></g>"#,
            TOP + STEP * place as f64
        );
    }
    svg + "</svg>\n"
}
