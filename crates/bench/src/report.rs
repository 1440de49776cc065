//! The benchmark's result, as data and as text.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// One way of running a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Column {
    /// The Vulkan driver, without the layer.
    Native,
    Auto,
    Inband,
    Cuda,
    Soft,
    Shader,
    /// The CUDA driver API alone.
    Direct,
    /// Vulkan and CUDA, joined by hand with exported semaphores.
    Interop,
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Column {
    type Err = serde_json::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(name.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Seconds,
    Bytes,
}

impl Unit {
    /// Three significant digits, with a suitable prefix.
    pub fn show(self, value: f64) -> String {
        let (scaled, name) = match self {
            Self::Bytes => (value / f64::from(1 << 20), "MiB"),
            Self::Seconds if value < 1e-6 => (value * 1e9, "ns"),
            Self::Seconds if value < 1e-3 => (value * 1e6, "µs"),
            Self::Seconds if value < 1.0 => (value * 1e3, "ms"),
            Self::Seconds => (value, "s"),
        };
        let decimals = usize::from(scaled < 100.0) + usize::from(scaled < 10.0);
        format!("{scaled:.decimals$} {name}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub median: f64,
    pub lower_quartile: f64,
    pub upper_quartile: f64,
    pub samples: usize,
}

impl Summary {
    pub(crate) fn of(mut samples: Vec<f64>) -> Option<Self> {
        samples.sort_by(f64::total_cmp);
        let last = samples.len().checked_sub(1)?;
        let quantile = |share: f64| {
            let place = share * last as f64;
            let (below, above) = (samples[place.floor() as usize], samples[place.ceil() as usize]);
            below + (above - below) * place.fract()
        };
        Some(Self {
            median: quantile(0.5),
            lower_quartile: quantile(0.25),
            upper_quartile: quantile(0.75),
            samples: samples.len(),
        })
    }

    /// Half the interquartile range, as a percentage of the median. Empty for one sample, which has no spread.
    pub fn spread(&self) -> String {
        if self.samples < 2 || self.median == 0.0 {
            return String::new();
        }
        format!("±{:.1}%", 50.0 * (self.upper_quartile - self.lower_quartile) / self.median)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Cell {
    Measured(Summary),
    Failed { error: String },
}

/// A bound on one column's time divided by another's: `(column, baseline, limit)`.
pub(crate) type Target = (Column, Column, f64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub column: Column,
    pub baseline: Column,
    pub limit: f64,
    /// Both are absent where one of the columns could not be measured.
    pub ratio: Option<f64>,
    pub holds: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub description: String,
    pub unit: Unit,
    pub cells: BTreeMap<Column, Cell>,
    pub targets: Vec<Check>,
    /// Only another column could tell whether its output is right, and none ran.
    #[serde(default)]
    pub uncompared: bool,
}

impl Row {
    pub(crate) fn new(name: &str, description: &str, unit: Unit, cells: BTreeMap<Column, Cell>) -> Self {
        Self { name: name.into(), description: description.into(), unit, cells, targets: Vec::new(), uncompared: false }
    }

    /// `rounds` has each column's median in each round. A processor can run at half speed for a while, and the medians
    /// of a whole run then land on either speed by chance. Within one round, the columns meet the same speed.
    pub(crate) fn judged_by(mut self, targets: &[Target], rounds: &BTreeMap<Column, Vec<f64>>) -> Self {
        for &(column, baseline, limit) in targets {
            let pairs = rounds.get(&column).zip(rounds.get(&baseline)).into_iter().flat_map(|(a, b)| a.iter().zip(b));
            let ratio = Summary::of(pairs.map(|(a, b)| a / b).collect()).map(|ratios| ratios.median);
            self.targets.push(Check { column, baseline, limit, ratio, holds: ratio.map(|ratio| ratio <= limit) });
        }
        self
    }

    pub fn summary(&self, column: Column) -> Option<&Summary> {
        match self.cells.get(&column)? {
            Cell::Measured(summary) => Some(summary),
            Cell::Failed { .. } => None,
        }
    }

    pub fn ratio(&self, column: Column, baseline: Column) -> Option<f64> {
        Some(self.summary(column)?.median / self.summary(baseline)?.median).filter(|ratio| ratio.is_finite())
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n{}: {}", self.name, self.description)?;
        if self.cells.is_empty() {
            writeln!(f, "  skipped: none of its columns exists here")?;
        }
        for (&column, cell) in &self.cells {
            match cell {
                Cell::Failed { error } => writeln!(f, "  {column:8} FAILED: {error}")?,
                Cell::Measured(summary) => {
                    let (median, spread) = (self.unit.show(summary.median), summary.spread());
                    let ratio = self.ratio(column, Column::Native).filter(|_| column != Column::Native);
                    let ratio = ratio.map(|ratio| format!("  {ratio:7.3} x native")).unwrap_or_default();
                    writeln!(f, "  {column:8}{median:>9} {spread:>7} {:6} samples{ratio}", summary.samples)?;
                }
            }
        }
        if self.uncompared {
            writeln!(f, "  no other column ran, so its output was compared with none")?;
        }
        for Check { column, baseline, limit, ratio, holds } in &self.targets {
            let Some(ratio) = ratio else { continue };
            let verdict = verdict(*holds == Some(true));
            writeln!(f, "  target: {column} / {baseline} = {ratio:.3}, at most {limit:.3}: {verdict}")?;
        }
        Ok(())
    }
}

fn verdict(holds: bool) -> &'static str {
    if holds { "holds" } else { "MISSED" }
}

/// A bound on the geometric mean of one column's ratios in several rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mean {
    pub description: String,
    pub rows: Vec<String>,
    pub column: Column,
    pub limit: f64,
    pub ratio: f64,
    pub holds: bool,
}

impl Mean {
    /// `None` unless all the named rows have a ratio, since the mean of some others says nothing about the target.
    pub(crate) fn of(description: &str, names: Vec<String>, column: Column, limit: f64, rows: &[Row]) -> Option<Self> {
        let ratio_in = |name: &String| {
            rows.iter().find(|row| row.name == *name)?.targets.iter().find(|check| check.column == column)?.ratio
        };
        let product: f64 = names.iter().map(ratio_in).product::<Option<_>>()?;
        let ratio = product.powf(1.0 / names.len() as f64);
        Some(Self { description: description.into(), rows: names, column, limit, ratio, holds: ratio <= limit })
    }
}

impl fmt::Display for Mean {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { description, column, limit, ratio, holds, .. } = self;
        writeln!(f, "\n{description}")?;
        writeln!(f, "  target: geometric mean of {column} = {ratio:.3}, at most {limit:.3}: {}", verdict(*holds))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    pub cuvee: String,
    pub device: String,
    pub driver: String,
    pub processor: String,
    pub threads: usize,
    pub release_build: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub machine: Machine,
    /// Why a column could not be opened.
    pub absent: BTreeMap<Column, String>,
    pub rows: Vec<Row>,
    #[serde(default)]
    pub means: Vec<Mean>,
}

impl Report {
    pub fn failures(&self) -> usize {
        self.rows.iter().flat_map(|row| row.cells.values()).filter(|cell| matches!(cell, Cell::Failed { .. })).count()
    }

    pub(crate) fn heading(&self) -> String {
        let Machine { cuvee, device, driver, processor, threads, release_build } = &self.machine;
        let mut text = format!("Cuvee {cuvee} on {device} ({driver}); {processor}, {threads} threads\n");
        text += "Medians, with half the interquartile range.\n";
        if !release_build {
            text += "This is a debug build, so the figures mean little.\n";
        }
        text.extend(self.absent.iter().map(|(column, why)| format!("No {column} column: {why}\n")));
        text
    }

    pub(crate) fn verdict(&self) -> String {
        let of_rows = self.rows.iter().flat_map(|row| &row.targets).map(|check| check.holds);
        let verdicts = of_rows.chain(self.means.iter().map(|mean| Some(mean.holds)));
        let count = |holds| verdicts.clone().filter(|&verdict| verdict == holds).count();
        let (held, missed, unknown) = (count(Some(true)), count(Some(false)), count(None));
        format!("\nTargets: {held} held, {missed} missed, {unknown} not measured. Failures: {}.\n", self.failures())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quartiles_interpolate_between_samples() {
        let expected = Summary { median: 2.5, lower_quartile: 1.75, upper_quartile: 3.25, samples: 4 };
        assert_eq!(Summary::of(vec![4.0, 1.0, 3.0, 2.0]), Some(expected));
        assert_eq!(Summary::of(Vec::new()), None);
    }

    #[test]
    fn a_change_of_speed_between_rounds_does_not_move_a_ratio() {
        let rounds = [(Column::Native, vec![1.0, 1.0, 1.0, 2.0, 2.0]), (Column::Auto, vec![1.0, 1.0, 2.0, 2.0, 2.0])];
        let row = Row::new("", "", Unit::Seconds, BTreeMap::new());
        assert_eq!(row.judged_by(&[(Column::Auto, Column::Native, 1.02)], &rounds.into()).targets[0].ratio, Some(1.0));
    }

    #[test]
    fn a_mean_is_geometric_and_needs_every_row() {
        let row = |(name, time)| {
            let rounds = [(Column::Native, vec![1.0]), (Column::Shader, vec![time])].into();
            let row = Row::new(name, "", Unit::Seconds, BTreeMap::new());
            row.judged_by(&[(Column::Shader, Column::Native, 9.0)], &rounds)
        };
        let rows = [("a", 0.5), ("b", 8.0)].map(row);
        let mean = |names: &[&str]| {
            let names = names.iter().map(|&name| name.into()).collect();
            Mean::of("", names, Column::Shader, 1.3, &rows).map(|mean| (mean.ratio, mean.holds))
        };
        assert_eq!(mean(&["a", "b"]), Some((2.0, false)));
        assert_eq!(mean(&["a", "b", "c"]), None);
    }

    #[test]
    fn a_target_without_both_columns_neither_holds_nor_is_missed() {
        let measured = |value| Cell::Measured(Summary::of(vec![value]).unwrap());
        let failed = Cell::Failed { error: "lost".into() };
        let cells = [(Column::Native, measured(2.0)), (Column::Auto, measured(3.0)), (Column::Cuda, failed)];
        let row = Row::new("", "", Unit::Seconds, cells.into()).judged_by(
            &[
                (Column::Auto, Column::Native, 1.5),
                (Column::Auto, Column::Native, 1.49),
                (Column::Cuda, Column::Native, 9.0),
                (Column::Auto, Column::Direct, 9.0),
            ],
            &[(Column::Native, vec![2.0]), (Column::Auto, vec![3.0])].into(),
        );
        let verdicts: Vec<_> = row.targets.iter().map(|check| check.holds).collect();
        assert_eq!(verdicts, [Some(true), Some(false), None, None]);
    }
}
