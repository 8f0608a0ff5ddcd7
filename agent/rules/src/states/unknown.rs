//! Without the record we know neither what we changed nor whether we committed, so nothing is touched.

use bootc_model::{cause::Reason, report::Phase, stored::Unreadable, targets::Membership};

use crate::{context::Context, draft::Stay};

pub fn step(cx: Context, problem: &Unreadable) -> Stay {
    let remedy = match problem {
        Unreadable::Damaged(_) => {
            "Restore it. If you delete it instead, undo by hand any cordon, load balancer exclusion and \
             autoscaler protection that an update left."
        }
        Unreadable::Newer(_) => "Upgrade the agent.",
    };
    let cause = Reason::RecordUnreadable.because(format!("The annotation bootc.dev/record {problem}. {remedy}"));
    // A node in mid-update keeps its phase, and so keeps counting as unavailable.
    let phase = cx.ours.report.phase.filter(|phase| phase.is_disruptive()).unwrap_or(Phase::Unmanaged);
    let mut ours = cx.draft().say(phase, cause);
    if cx.seen.membership() == Some(Membership::None) {
        (ours.report.pool, ours.report.managed) = (None, false);
    }
    ours.then(None)
}
