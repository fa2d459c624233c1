# Prefect automations for twinaudit. Put the id of a notification block of your own in both, then:
#
#   prefect automation create --from-file alerts.yaml
automations:
  - name: An audit found a breach
    trigger:
      type: event
      posture: Reactive
      expect: [twinaudit.audit.breach]
    actions:
      - type: send-notification
        block_document_id: 00000000-0000-0000-0000-000000000000
        subject: "Breach in {{ event.resource.name }}"
        body: "The report is at {{ event.payload.report }}"

  - name: An audit failed
    trigger:
      type: event
      posture: Reactive
      expect: [prefect.flow-run.Failed, prefect.flow-run.Crashed]
      match_related: {prefect.resource.role: flow, prefect.resource.name: twinaudit}
    actions:
      - type: send-notification
        block_document_id: 00000000-0000-0000-0000-000000000000
        subject: "{{ flow_run.name }} failed"
        body: "{{ flow_run.state.message }}"
