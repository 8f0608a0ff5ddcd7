//! bootc run by hand, for recordings of states that the agent passes through or avoids.

use anyhow::{Result, ensure};

use super::{CLEAR_FLAG, LOCK, Run};
use crate::recordings::Event;

impl Run<'_> {
    /// The rollback deployment is the image `dead`, which was staged by its manifest's digest.
    pub(super) async fn by_hand(&mut self) -> Result<()> {
        println!("\nbootc is run by hand");
        self.fails("bootc switch {broken}", "Pulling bound images").await?;
        self.guest.run("test ! -e /run/reboot-required").await?;
        self.record("bound-image-failed").await?;
        self.says("bootc switch {broken}", "Image specification is unchanged.").await?;
        self.held("a switch that fails at a bound image writes no /run/reboot-required, and repeating it does nothing");
        self.says(LOCK, "finalization locked").await?;
        self.says("bootc upgrade --from-downloaded", "will now be applied").await?;
        self.record("unlocked").await?;
        self.says("ostree admin undeploy 0", "").await?;
        self.record("discarded").await?;

        self.says("bootc rollback", "Next boot: rollback deployment").await?;
        self.record("rollback-queued").await?;
        self.says("bootc rollback", "Next boot: current deployment").await?;
        self.record("rollback-toggled").await?;
        self.held("bootc rollback is a toggle");

        self.says(CLEAR_FLAG, "").await?;
        self.set_registry_up(false);
        self.says("bootc switch {dead}", "Queued for next boot").await?;
        self.guest.run("test -e /run/reboot-required").await?;
        self.record("rollback-image-staged").await?;
        self.held("with the registry down, a switch to the rollback's image works, and writes /run/reboot-required");
        self.set_registry_up(true);
        Ok(())
    }

    async fn says(&mut self, command: &str, words: &str) -> Result<()> {
        self.type_in(command, true, words).await?;
        self.ran(&[command]);
        Ok(())
    }

    async fn fails(&mut self, command: &str, words: &str) -> Result<()> {
        self.type_in(command, false, words).await?;
        self.recordings.note(Event::Failed(command.to_owned()));
        Ok(())
    }

    async fn type_in(&mut self, command: &str, succeeds: bool, words: &str) -> Result<()> {
        let fill = |line: String, (name, reference): (_, &String)| line.replace(&format!("{{{name}}}"), reference);
        let (succeeded, output) = self.guest.attempt(&self.references.iter().fold(command.to_owned(), fill)).await?;
        let ending = if succeeded { "succeeded" } else { "failed" };
        ensure!(succeeded == succeeds && output.contains(words), "`{command}` {ending}, and printed: {output}");
        Ok(())
    }
}
