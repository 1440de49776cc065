//! A run as Markdown.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::Result;
use cuvee_bench::{Cell, Check, Machine, Mean, Report};

fn yes_or_no(holds: bool) -> &'static str {
    if holds { "yes" } else { "**no**" }
}

pub fn markdown(report: &Report) -> Result<String> {
    let Machine { cuvee, device, driver, processor, threads, .. } = &report.machine;
    let mut text = format!("\nCuvee {cuvee} on one {device}, driver {driver}; {processor}, {threads} threads.\n");

    text += "\n### Targets\n\n| Workload | Ratio | Measured | At most | Holds |\n|---|---|--:|--:|---|\n";
    for row in &report.rows {
        for Check { column, baseline, limit, ratio, holds } in &row.targets {
            let ratio = ratio.map_or("not measured".into(), |ratio| format!("{ratio:.3}"));
            let holds = holds.map_or("", yes_or_no);
            writeln!(text, "| {} | `{column}` / `{baseline}` | {ratio} | {limit:.2} | {holds} |", row.description)?;
        }
    }
    for Mean { description, column, limit, ratio, holds, .. } in &report.means {
        let holds = yes_or_no(*holds);
        writeln!(text, "| {description} | Geometric mean of `{column}` | {ratio:.3} | {limit:.2} | {holds} |")?;
    }

    let columns: BTreeSet<_> = report.rows.iter().flat_map(|row| row.cells.keys()).collect();
    let names: String = columns.iter().map(|column| format!(" `{column}` |")).collect();
    writeln!(text, "\n### Medians\n\n| Workload |{names}\n|---|{}", "--:|".repeat(columns.len()))?;
    for row in &report.rows {
        write!(text, "| `{}` |", row.name)?;
        for column in &columns {
            match row.cells.get(column) {
                Some(Cell::Measured(it)) => write!(text, " {} {} |", row.unit.show(it.median), it.spread())?,
                Some(Cell::Failed { .. }) => text += " failed |",
                None => text += " |",
            }
        }
        text += "\n";
    }
    Ok(text + "\n")
}
