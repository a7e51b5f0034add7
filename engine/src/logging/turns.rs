//! A step's turns, as `turns.jsonl` holds them.

use std::borrow::Cow;

use coevo_language::{Ending, Scenario};
use coevo_reports::{MessageRecord, Recorder, TurnRecord};

use crate::Result;
use crate::advantage::Advantages;
use crate::rollout::Trajectory;

pub(crate) fn record(
    recorder: &mut Recorder,
    scenario: &Scenario,
    step: u64,
    trajectories: &[Trajectory],
    advantages: &Advantages,
) -> Result<()> {
    for (episode, played) in trajectories.iter().enumerate() {
        for (node, turn) in played.outcome.turns.iter().enumerate() {
            let sampled = played.sample(turn);
            let tokens = sampled.filter(|_| scenario.log.tokens);
            let messages = turn.messages.iter().map(|message| MessageRecord {
                role: message.role.into(),
                content: Cow::from(&message.content),
                extra: message.extra.as_deref().cloned().unwrap_or_default(),
            });
            recorder.turn(&TurnRecord {
                step,
                episode,
                node,
                parent: turn.parent,
                id: Cow::from(&turn.id),
                role: Cow::from(&turn.role),
                policy: played
                    .player(turn)
                    .policy
                    .as_ref()
                    .map(|seat| Cow::from(&*seat.name)),
                version: sampled.map(|sampled| sampled.version),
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
                prompt_ids: tokens.map(|sampled| Cow::from(&sampled.prompt.ids[..])),
                token_ids: tokens.map(|sampled| Cow::from(&sampled.tokens)),
                past_breach: turn.breach && played.player(turn).member != Default::default(),
                breach: turn.breach && played.player(turn).member == Default::default(),
                logprobs: tokens.map(|sampled| Cow::from(&sampled.logprobs)),
            })?;
        }
    }
    Ok(())
}
