- name: Switch, or go back
  block:
    - name: Name the node
      ansible.builtin.lineinfile:
        path: /etc/routedlb/lbagent.env
        regexp: ^NODE=
        line: NODE={{ config | quote }}

    - name: Apply the file
      ansible.builtin.command:
        argv: [lbctl, apply, "{{ incoming }}"]
      register: applied
      when: can_apply and differs

    - name: Replace the role
      ansible.builtin.include_tasks: take-over.yaml
      when: role.units | length > 0

    - name: Store the file for an agent that is to start
      ansible.builtin.shell: install -m 640 -g routedlb {{ incoming }} {{ in_force }}
      register: stored
      when: not can_apply

    - name: Run the agent, now and at boot
      ansible.builtin.systemd:
        name: routedlb
        enabled: true
        state: "{{ 'started' if can_apply else 'restarted' }}"

    - name: Wait for the VIPs and sessions that the host had
      vars:
        now: "{{ standing.stdout | default('{}', true) | from_json }}"
        lost: >-
          {{ (had_vips + had_sessions) | difference(removed)
             | difference(now.vips | default([]) | selectattr('advertised') | map(attribute='address') | list)
             | difference(now.neighbors | default([]) | selectattr('state', 'eq', 'established') | map(attribute='name') | list) }}
      ansible.builtin.command: lbctl status -o json
      register: standing
      changed_when: false
      until: now.ready | default(false) and not now.config.last_good and lost | length == 0
      failed_when: not (now.ready | default(false) and not now.config.last_good and lost | length == 0)
      retries: "{{ routedlb_patience | default(90) }}"
      delay: 1

  rescue:
    - name: Keep the reason
      ansible.builtin.shell: lbctl status 2>&1; systemctl -q is-active routedlb || journalctl -u routedlb -n 10 -o cat
      register: reason
      changed_when: false
      failed_when: false

    # Or a second run would take the harm for the state to keep, and go on to the next host.
    - name: Apply the earlier file
      ansible.builtin.shell: lbctl apply --force {{ earlier }}
      when: applied is defined and applied is changed and applied is succeeded

    - name: Restart as the earlier node
      ansible.builtin.shell: >-
        cat {{ earlier }} > {{ in_force }} && sed -i 's/^NODE=.*/NODE={{ before.node }}/' /etc/routedlb/lbagent.env &&
        systemctl restart routedlb
      when: stored is defined and stored is changed and before.ready | default(false)

    - name: Give the host back to the role
      ansible.builtin.shell: systemctl disable --now routedlb; systemctl stop routedlb-clean; systemctl enable --now {{ role.units | reverse | join(' ') }}
      when: role.units | length > 0

    - name: Stop before the next host
      ansible.builtin.fail:
        msg: "{{ ['This host did not take the file, so the others are left alone. It had: ' ~ (had_vips + had_sessions) | join(' ')]
          + applied.stderr_lines | default([]) + reason.stdout_lines }}"
