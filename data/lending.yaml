version: 1
name: lending
notes:
  - This loan book is simulated. No row is a real person, the scorecards are made up, and no figure says anything about a real lender or group.
  - Race is not recorded. Its probabilities stand for those from surname and address, and are exactly calibrated, as real ones are not.
  - Only approved loans have an outcome, so error rates are among those.
  - The limits are examples, and not legal thresholds.
data: {path: lending.csv, id: application}
sensitive:
  race:
    reference: White
    probabilities: {White: p_white, Black: p_black, Hispanic: p_hispanic}
outcome: {column: repaid, favourable: "yes"}
decision: {column: decision, favourable: approved}
unaffected: [age, product, channel]
affected: [income, debt, burden, amount, credit_score, months_since_late]
columns:
  burden: {formula: debt / income}
  months_since_late: {special: [999]}
models:
  production: {python: "scorecards:production", threshold: 0.7, version: 1}
  challenger: {python: "scorecards:challenger", threshold: 0.7, version: 1, gate: false}
controls: [credit_score, burden, product]
segments: [product, channel]
comparable:
  same: [product, channel]
  within: {credit_score: 0.02, burden: 0.1, amount: 0.2}
epsilon: auto
limits: {cdp: 0.03, flip_rate: 0.05, reference_ratio: 0.8, one_sided: true}
