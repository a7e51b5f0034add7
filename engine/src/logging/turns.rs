//! A step's turns, as `turns.jsonl` holds them.

use std::borrow::Cow;

use coevo_language::{Ending, Scenario};
use coevo_reports::{MessageRecord, Recorder, TurnRecord};

use crate::Result;
use crate::advantage::Advantages;
use crate::rollout::Trajectory;

pub(super) fn record(
    recorder: &mut Recorder,
    scenario: &Scenario,
    step: u64,
    trajectories: &[Trajectory],
    advantages: &Advantages,
) -> Result<()> {
    for (episode, trajectory) in trajectories.iter().enumerate() {
        for (node, turn) in trajectory.outcome.turns.iter().enumerate() {
            let player = trajectory.player(turn);
            let is_latest = player.member == Default::default();
            let sample = trajectory.sample(turn);
            let tokens = sample.filter(|_| scenario.log.tokens);
            let messages = turn.messages.iter().map(|message| MessageRecord {
                role: message.role.into(),
                content: Cow::from(&message.content),
                extra: message.extra.as_deref().cloned().unwrap_or_default(),
            });
            recorder.log_turn(&TurnRecord {
                step,
                episode,
                node,
                parent: turn.parent,
                id: Cow::from(&turn.id),
                role: Cow::from(&turn.role),
                policy: player
                    .policy
                    .as_ref()
                    .map(|policy| Cow::from(&*policy.name)),
                version: sample.map(|sample| sample.version),
                messages: messages.collect(),
                text: Cow::from(&turn.text),
                ending: match turn.ending {
                    Ending::Complete => None,
                    Ending::CutOff => Some("cut_off".into()),
                    Ending::Refused => Some("refused".into()),
                    Ending::Withheld => Some("withheld".into()),
                },
                reward: turn.reward,
                advantage: advantages.values[episode][node],
                dry_advantage: advantages.dry.as_ref().and_then(|all| all[episode][node]),
                prompt_ids: tokens.map(|sample| Cow::from(&sample.prompt.ids[..])),
                token_ids: tokens.map(|sample| Cow::from(&sample.tokens)),
                past_breach: turn.breach && !is_latest,
                breach: turn.breach && is_latest,
                logprobs: tokens.map(|sample| Cow::from(&sample.logprobs)),
            })?;
        }
    }
    Ok(())
}
