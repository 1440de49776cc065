//! Cases that try several formats, shapes or other variants, each with a verdict of its own.

use std::fmt::Debug;

use anyhow::{Result, bail};

use super::{refused, skip};
use crate::context::Context;
use crate::{Form, Verdict};

/// Judges every item as a form of the case. Its `Debug` text is its name, so that must be the same in every run.
///
/// The case fails if any form does, and otherwise is refused if any is. It is skipped only if each form is.
pub(crate) fn for_each<T: Debug>(
    cx: &Context,
    items: impl IntoIterator<Item = T>,
    mut check: impl FnMut(&T) -> Result<()>,
) -> Result<()> {
    let judge = |item| Form { verdict: check(&item).into(), name: format!("{item:?}").replace('"', "") };
    let forms: Vec<_> = items.into_iter().map(judge).collect();
    let summary = sum_up(&forms);
    cx.add_forms(forms);
    summary.map(|note| note.into_iter().for_each(|note| cx.note(note)))
}

/// The case's result, with a remark about any forms that were skipped.
fn sum_up(forms: &[Form]) -> Result<Option<String>> {
    let (mut failures, mut refusals, mut skips) = (Vec::new(), Vec::new(), Vec::new());
    for Form { name, verdict } in forms {
        match verdict {
            Verdict::Pass(_) => {}
            Verdict::Fail(fault) => failures.push(format!("{name}: {fault}")),
            Verdict::Refused(reason) => refusals.push(format!("{name}: {reason}")),
            Verdict::Skip(reason) => skips.push(reason),
        }
    }
    let all = forms.len();
    match (&failures[..], &refusals[..], &skips[..]) {
        ([_, ..], ..) => bail!("{} of {all} forms failed:\n{}", failures.len(), failures.join("\n")),
        (_, [first, ..], _) => Err(refused(format_args!("{} of {all} forms, first {first}", refusals.len()))),
        (.., [reason, ..]) if skips.len() == all => Err(skip(reason)),
        (.., [reason, ..]) => Ok(Some(format!("{} of {all} left out: {reason}", skips.len()))),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Verdict::{Fail, Pass, Refused, Skip};

    fn case_of(verdicts: &[fn(String) -> Verdict]) -> Verdict {
        let form = |verdict: &fn(String) -> Verdict| Form { name: "R8".into(), verdict: verdict("why".into()) };
        sum_up(&verdicts.iter().map(form).collect::<Vec<_>>()).map(drop).into()
    }

    #[test]
    fn one_refused_form_keeps_the_case_from_passing() {
        assert_eq!(case_of(&[Pass, Refused, Skip]), Refused("1 of 3 forms, first R8: why".into()));
    }

    #[test]
    fn a_refused_form_hides_no_failure() {
        assert_eq!(case_of(&[Refused, Fail]), Fail("1 of 2 forms failed:\nR8: why".into()));
    }

    #[test]
    fn a_case_is_skipped_only_if_each_form_is() {
        assert_eq!(case_of(&[Skip, Pass]), Pass(String::new()));
        assert_eq!(case_of(&[Skip, Skip]), Skip("why".into()));
    }
}
