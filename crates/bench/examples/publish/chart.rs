//! A bar chart of each workload's time over the driver's own, on a logarithmic scale.

use std::fmt::Write;

use anyhow::Result;
use cuvee_bench::{Column, Report, Row};

const WIDTH: f64 = 920.0;
const TOP: f64 = 76.0;
/// Between the bars of one workload and those of the next.
const GAP: f64 = 10.0;
const BAR: f64 = 12.0;
const TICKS: [f64; 6] = [0.1, 0.3, 1.0, 3.0, 10.0, 30.0];
const SERIES: [(Column, &str, &str); 3] = [
    (Column::Auto, "auto (the default)", "#9b1b3f"),
    (Column::Cuda, "cuda (every launch through CUDA)", "#c9b79c"),
    (Column::Shader, "shader (every kernel translated)", "#3f6f8f"),
];

/// A bar that would leave the chart is cut short. Its label still gives the true ratio.
fn x(ratio: f64) -> f64 {
    595.0 + 160.0 * ratio.clamp(0.1, 50.0).log10()
}

fn text(x: f64, y: f64, anchor: &str, size: u32, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.1}" y="{y}" text-anchor="{anchor}" font-size="{size}">{words}</text>"#) + "\n"
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{height}" fill="{colour}"/>"#) + "\n"
}

pub fn svg(report: &Report) -> Result<String> {
    let judged = report.rows.iter().filter(|row| row.targets.iter().any(|check| check.baseline == Column::Native));
    let bars = |row: &Row| -> Vec<_> {
        SERIES.iter().filter_map(|&(column, _, colour)| Some((row.ratio(column, Column::Native)?, colour))).collect()
    };
    let rows: Vec<_> = judged.map(|row| (&row.description, bars(row))).collect();
    let height_of = |bars: usize| (BAR + 1.0) * bars as f64;
    let bottom = TOP + rows.iter().map(|(_, bars)| height_of(bars.len()) + GAP).sum::<f64>();
    let height = bottom + 32.0;

    let mut svg = String::from("<!-- @generated from performance.json by the `publish` example of crates/bench. -->\n");
    let style = r##"font-family="sans-serif" fill="#222""##;
    writeln!(svg, r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" {style}>"#)?;
    svg += &rectangle(0.0, 0.0, WIDTH, height, "#fff");
    let title = format!("Time as a multiple of the driver's own, on one {} (lower is better)", report.machine.device);
    svg += &text(16.0, 28.0, "start", 17, &title);
    for ((_, name, colour), left) in SERIES.into_iter().zip([16.0, 176.0, 440.0]) {
        svg += &rectangle(left, 44.0, BAR, BAR, colour);
        svg += &text(left + 18.0, 55.0, "start", 13, name);
    }
    for tick in TICKS {
        svg += &rectangle(x(tick) - 0.5, TOP, 1.0, bottom - TOP, if tick == 1.0 { "#222" } else { "#e6e6e6" });
        svg += &text(x(tick), bottom + 18.0, "middle", 12, &format!("{tick}×"));
    }

    let mut top = TOP + GAP / 2.0;
    for (description, bars) in rows {
        svg += &text(x(0.1) - 16.0, top + height_of(bars.len()) / 2.0 + 4.0, "end", 13, description);
        for (index, &(ratio, colour)) in bars.iter().enumerate() {
            let y = top + height_of(index);
            let (left, right) = (x(ratio.min(1.0)), x(ratio.max(1.0)));
            svg += &rectangle(left, y, (right - left).max(2.0), BAR, colour);
            svg += &text(right + 6.0, y + 10.0, "start", 11, &format!("{ratio:.2}"));
        }
        top += height_of(bars.len()) + GAP;
    }
    Ok(svg + "</svg>\n")
}
