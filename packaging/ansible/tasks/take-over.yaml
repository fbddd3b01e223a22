- name: Stop the role's script, and withdraw its routes
  ansible.builtin.systemd:
    name: "{{ item }}"
    state: stopped
  loop: "{{ role.units | reject('eq', 'haproxy') | list }}"

- name: Let the routers move the traffic
  ansible.builtin.wait_for:
    timeout: 1

# The agent removes only what it made, so these would outlive it.
- name: Remove the role's addresses and its return path
  ansible.builtin.shell: >-
    {% for vip in role.vips %}ip address del {{ vip }}/{{ 128 if ':' in vip else 32 }} dev lo; {% endfor %}
    ip rule flush table 168; ip route flush table 168 || true

- name: Stop the role's HAProxy
  ansible.builtin.systemd:
    name: haproxy
    state: stopped
  when: "'haproxy' in role.units"

# vips.service last, as that is how a run that was interrupted knows the role again.
- name: Disable the role
  ansible.builtin.systemd:
    name: "{{ item }}"
    enabled: false
  loop: "{{ role.units | reverse | list }}"
