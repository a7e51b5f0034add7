//! An episode's turns, as the logs hold them.

use std::borrow::Cow;

use coevo_agents::Sample;
use coevo_language::{Ending, Message, Scenario, Turn};
use coevo_reports::{CallRecord, MessageRecord, TurnRecord};

use crate::rollout::Trajectory;

/// The records have no advantages. `scenario` is the one that was played.
pub(crate) fn turn_records<'a>(
    scenario: &Scenario,
    step: u64,
    evaluation: Option<&'a str>,
    episode: usize,
    trajectory: &'a Trajectory,
) -> Vec<TurnRecord<'a>> {
    let outcome = &trajectory.outcome;
    let record = |(node, turn)| TurnRecord {
        step,
        evaluation: evaluation.map(Cow::from),
        episode,
        node,
        ..turn_record(scenario, trajectory, turn)
    };
    let mut records: Vec<_> = outcome.turns.iter().enumerate().map(record).collect();
    let Some(first) = records.first_mut() else {
        return records;
    };
    first.task = Some(outcome.task.to_json());
    let metrics = scenario.metric_names().into_iter().zip(&outcome.metrics);
    first.metrics = metrics.map(|(name, &value)| (name, value.into())).collect();
    let names = scenario.value_names();
    for value in &outcome.values {
        let name = names[value.name].to_owned();
        let json = value.to_json().unwrap_or_default();
        match value.turn {
            Some(node) => drop(records[node].values.insert(name, json)),
            None => records[0].other_values.entry(name).or_default().push(json),
        }
    }
    records
}

fn turn_record<'a>(
    scenario: &Scenario,
    trajectory: &'a Trajectory,
    turn: &'a Turn,
) -> TurnRecord<'a> {
    let player = trajectory.player(turn);
    let is_latest = player.member == Default::default();
    let samples = trajectory.samples(turn);
    let logged = if scenario.log.tokens { samples } else { &[] };
    let (tokens, calls) = match turn.transcript {
        Some(_) => (None, logged),
        None => (logged.first(), &[][..]),
    };
    let transcript = turn.transcript.as_deref();
    TurnRecord {
        parent: turn.parent,
        id: Cow::from(&turn.id),
        role: Cow::from(&turn.role),
        policy: player
            .policy
            .as_ref()
            .map(|policy| Cow::from(&*policy.name)),
        version: samples.first().map(|sample| sample.version),
        messages: message_records(&turn.messages),
        transcript: message_records(transcript.map_or(&[], |transcript| &transcript.messages)),
        error: transcript
            .and_then(|transcript| transcript.error.as_deref())
            .map(Cow::from),
        calls: calls.iter().map(call_record).collect(),
        text: Cow::from(&turn.text),
        ending: match turn.ending {
            Ending::Complete => None,
            Ending::CutOff => Some("cut_off".into()),
            Ending::Refused => Some("refused".into()),
            Ending::Withheld => Some("withheld".into()),
            Ending::Failed => Some("failed".into()),
        },
        given: turn.given,
        reward: turn.reward,
        prompt_ids: tokens.map(|sample| Cow::from(&sample.prompt.ids[..])),
        token_ids: tokens.map(|sample| Cow::from(&sample.tokens)),
        past_breach: turn.breach && !is_latest,
        breach: turn.breach && is_latest,
        logprobs: tokens.map(|sample| Cow::from(&sample.logprobs)),
        ..TurnRecord::default()
    }
}

fn message_records(messages: &[Message]) -> Vec<MessageRecord<'_>> {
    let records = messages.iter().map(|message| MessageRecord {
        role: message.role.into(),
        content: Cow::from(&message.content),
        extra: message.extra.as_deref().cloned().unwrap_or_default(),
    });
    records.collect()
}

fn call_record(sample: &Sample) -> CallRecord<'_> {
    CallRecord {
        prompt_ids: Cow::from(&sample.prompt.ids[..]),
        token_ids: Cow::from(&sample.tokens),
        logprobs: Cow::from(&sample.logprobs),
    }
}
